//! Keeps open the stream on which the server tells of changes, and opens it again when it is cut.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::fetch::Fetcher;
use super::renewal::SessionRenewer;
use super::tracker::RequestTracker;
use super::transport::TransportError;
use crate::error::Error;
use crate::wire::{Change, Method, notifications};

/// Runs until the connection ends.
pub(super) async fn run(fetcher: Fetcher) {
    let listening = async {
        if fetcher.requester.server.revision().has_sessions() {
            keep_standing_stream(&fetcher).await;
        } else {
            keep_listen_stream(&fetcher).await;
        }
    };
    tokio::select! {
        biased;
        () = fetcher.requester.pending.closed.raised() => {}
        () = listening => {}
    }
}

/// A modern server tells changes in answer to `subscriptions/listen`, which names all that is wanted.
async fn keep_listen_stream(Fetcher { requester, sessions, subscriptions }: &Fetcher) {
    let mut backoff = Backoff::new();
    // The last stream stays open until the next is acknowledged, so that there is no gap.
    let mut _previous = None;
    loop {
        let (version, changes) = subscriptions.wanted();
        if changes.is_empty() {
            _previous = None;
            subscriptions.note_up(version);
            subscriptions.outdated(version).await;
            continue;
        }
        let (tracker, opened) = (requester.track(Method::Listen), Instant::now());
        let mut stream = JoinSet::new();
        stream.spawn(listen(sessions.clone(), tracker.clone(), changes));
        tokio::select! {
            biased;
            () = tracker.acknowledged.raised() => {
                _previous = None;
                subscriptions.note_granted(std::mem::take(&mut tracker.state.lock().granted));
                if subscriptions.note_up(version) {
                    subscriptions.assume_all_changed();
                }
                tokio::select! {
                    biased;
                    () = subscriptions.outdated(version) => {
                        _previous = Some(stream);
                        continue;
                    }
                    _ = stream.join_next() => requester.server.invalidate(None),
                }
            }
            ending = stream.join_next() => {
                if let Some(Ok(Some(error))) = ending {
                    subscriptions.note_refused(version, error);
                }
            }
        }
        subscriptions.note_down(version);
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
async fn keep_standing_stream(Fetcher { requester, sessions, subscriptions }: &Fetcher) {
    // Legacy subscriptions are requests of their own, so what the stream is for never changes.
    const VERSION: u64 = 0;
    let mut backoff = Backoff::new();
    loop {
        let (opened, mut session) = (Instant::now(), None);
        let opening = async {
            session = Some(sessions.open_session(None).await?);
            let revision = requester.server.revision();
            requester.transport.open_standing_stream(revision, &*requester.events).await
        };
        match opening.await {
            Ok(Some(reading)) => {
                if subscriptions.note_up(VERSION) {
                    subscriptions.assume_all_changed();
                }
                reading.await;
                requester.server.invalidate(None);
            }
            Ok(None) => return subscriptions.note_down(VERSION),
            Err(TransportError::SessionEnded) => drop(sessions.open_session(session).await),
            Err(error) => {
                tracing::debug!("the standing stream did not open: {}", Error::from(error))
            }
        }
        subscriptions.note_down(VERSION);
        backoff.wait(opened).await;
    }
}

/// Waits ever longer between attempts, until one has lasted.
struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(30);

    fn new() -> Self {
        Self(Self::FIRST)
    }

    async fn wait(&mut self, last_attempt: Instant) {
        if last_attempt.elapsed() > self.0.max(Duration::from_secs(5)) {
            self.0 = Self::FIRST;
        }
        sleep(self.0).await;
        self.0 = (self.0 * 2).min(Self::LONGEST);
    }
}
