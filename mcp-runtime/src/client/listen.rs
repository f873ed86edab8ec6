//! Keeps open the streams on which the server tells of changes, and opens each again when it is cut.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::backoff::Backoff;
use super::fetch::Fetcher;
use super::listen_stream::ListenStream;
use super::renewal::SessionRenewer;
use super::tracker::RequestTracker;
use super::transport::TransportError;
use crate::error::Error;
use crate::json::Object;
use crate::wire::{Change, Method, notifications};

/// Runs until the connection ends.
pub(super) async fn run(fetcher: Fetcher) {
    let listening = async {
        if fetcher.requester.server.revision().has_sessions() {
            return keep_standing_stream(&fetcher).await;
        }
        let mut streams = JoinSet::new();
        loop {
            let stream = fetcher.subscriptions.stream(streams.len()).await;
            streams.spawn(keep_listen_stream(fetcher.clone(), stream));
        }
    };
    tokio::select! {
        biased;
        () = fetcher.requester.pending.closed.raised() => {}
        () = listening => {}
    }
}

/// A modern server tells changes in answer to `subscriptions/listen`, which names all that is wanted.
async fn keep_listen_stream(
    Fetcher { requester, sessions, subscriptions }: Fetcher,
    stream: Arc<ListenStream>,
) {
    let mut backoff = Backoff::new();
    // The last request stays open until the next is acknowledged, so that there is no gap.
    let mut _previous = None;
    loop {
        let (version, resources) = stream.wanted();
        let changes = [subscriptions.lists_of(&stream), resources].concat();
        if changes.is_empty() {
            _previous = None;
            stream.note_up(version);
            stream.outdated(version).await;
            continue;
        }
        let (tracker, opened) = (requester.track(Method::Listen), Instant::now());
        let mut request = JoinSet::new();
        request.spawn(listen(sessions.clone(), tracker.clone(), changes));
        tokio::select! {
            biased;
            () = tracker.acknowledged.raised() => {
                _previous = None;
                stream.note_granted(std::mem::take(&mut tracker.state.lock().granted));
                if stream.note_up(version) {
                    subscriptions.assume_all_changed(&stream);
                }
                tokio::select! {
                    biased;
                    () = stream.outdated(version) => {
                        _previous = Some(request);
                        continue;
                    }
                    _ = request.join_next() => requester.server.invalidate(None),
                }
            }
            ending = request.join_next() => {
                if let Some(Ok(Some(error))) = ending {
                    stream.note_refused(version, error);
                }
            }
        }
        stream.note_down(version);
        backoff.wait(opened).await;
    }
}

/// Gives the error that the stream ended with, if any.
async fn listen(
    sessions: Arc<SessionRenewer>,
    tracker: Arc<RequestTracker>,
    changes: Vec<Change>,
) -> Option<Error> {
    let mut params = notifications::filter(&changes);
    let error = sessions.request(&tracker, &mut params, &mut None).await.err()?;
    tracing::debug!("the listen stream has ended: {error}");
    Some(error)
}

/// A legacy server tells changes unasked, which over HTTP takes a GET that stays open.
async fn keep_standing_stream(fetcher: &Fetcher) {
    // Legacy subscriptions are requests of their own, so what the stream is for never changes.
    const VERSION: u64 = 0;
    let Fetcher { requester, sessions, subscriptions } = fetcher;
    let (stream, mut backoff) = (subscriptions.first_stream(), Backoff::new());
    loop {
        let (opened, mut session) = (Instant::now(), None);
        let opening = async {
            session = Some(sessions.open_session(None).await?);
            let revision = requester.server.revision();
            requester.transport.open_standing_stream(revision, &*requester.events).await
        };
        match opening.await {
            Ok(Some(reading)) => {
                if stream.note_up(VERSION) {
                    subscriptions.assume_all_changed(&stream);
                }
                reading.await;
                requester.server.invalidate(None);
            }
            Ok(None) => return stream.note_down(VERSION),
            Err(TransportError::SessionEnded) => {
                stream.note_down(VERSION);
                if is_alive(fetcher, session).await {
                    return;
                }
            }
            Err(error) => {
                tracing::debug!("the standing stream did not open: {}", Error::from(error))
            }
        }
        stream.note_down(VERSION);
        backoff.wait(opened).await;
    }
}

/// A 404 for the stream may mean that the session has ended, or only that the server has no route
/// for a GET. A ping tells which, and renews a session that has ended.
async fn is_alive(fetcher: &Fetcher, session: Option<u64>) -> bool {
    let outcome = fetcher.request(Method::Ping, &mut Object::new(), None).await;
    let is_answered = outcome.err().is_none_or(|error| error.code().is_some());
    is_answered && fetcher.sessions.open_session(None).await.ok() == session
}
