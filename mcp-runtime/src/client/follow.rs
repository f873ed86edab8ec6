//! Hears of the server's changes: keeps its stream open, and opens it again when it is cut.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::LinkError;
use super::round::Core;
use super::watch::Listeners;
use crate::call::{race, until};
use crate::model::Kind;
use crate::sync::Mutex;
use crate::wire::{Change, Method, notifications};
use crate::{Error, ErrorKind};

/// The most resources that are followed only for the cache's sake.
const MOST_CACHED_URIS: usize = 256;
/// Following one more resource costs a new stream. Most servers let none be cached, so after this
/// many such reads, and no other, the client stops paying for that.
const MOST_FUTILE_READS: u32 = 8;
/// A server that does not acknowledge in this time is not waited for; hints alone then hold.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Following {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    subscribed: BTreeSet<String>,
    cached: VecDeque<String>,
    /// The URIs in the latest acknowledgement.
    granted: BTreeSet<String>,
    /// Counts the changes to the two sets.
    wanted: u64,
    /// The count for which the stream has been opened, or has failed to open.
    settled: Option<u64>,
    is_down: bool,
    /// Why the server refused the latest stream.
    refusal: Option<Error>,
    /// How many reads there have been while none could be cached.
    futile_reads: u32,
    has_cacheable_resources: bool,
}

impl Following {
    pub fn subscribed(&self) -> Vec<String> {
        self.state.lock().subscribed.iter().cloned().collect()
    }

    /// Returns whether that changed anything.
    pub fn set_subscribed(&self, uri: &str, is_wanted: bool) -> bool {
        let subscribed = &mut self.state.lock().subscribed;
        if is_wanted { subscribed.insert(uri.into()) } else { subscribed.remove(uri) }
    }

    pub fn note_read(&self, ttl: Duration) {
        let mut state = self.state.lock();
        state.has_cacheable_resources |= !ttl.is_zero();
        state.futile_reads = state.futile_reads.saturating_add(1);
    }

    /// Has the stream opened anew.
    pub fn reopen(&self) {
        let mut state = self.state.lock();
        (state.wanted, state.refusal) = (state.wanted + 1, None);
        drop(state);
        self.changed.notify_waiters();
    }

    /// Waits for an attempt to open the stream as it is wanted now. Says why `uri` is not on it.
    pub async fn refusal(&self, uri: &str) -> Option<Error> {
        let wanted = Some(self.state.lock().wanted);
        let was_tried = || self.state.lock().settled >= wanted;
        timeout(PATIENCE, until(&self.changed, was_tried)).await.ok()?;
        let state = self.state.lock();
        let is_left_out = !state.is_down && !state.granted.contains(uri);
        let left_out =
            || Error::local(ErrorKind::Unsupported, format!("the server does not follow {uri:?}"));
        state.refusal.clone().or_else(|| is_left_out.then(left_out))
    }

    fn note_granted(&self, changes: Vec<Change>) {
        let uri = |change| if let Change::Resource(uri) = change { Some(uri) } else { None };
        self.state.lock().granted = changes.into_iter().filter_map(uri).collect();
    }

    /// A URI that the server will not take must not cost the program its other subscriptions.
    fn note_refusal(&self, wanted: u64, refusal: Error) {
        let state = &mut *self.state.lock();
        let is_current = state.wanted == wanted;
        let blames_uri = matches!(refusal.kind(), ErrorKind::InvalidParams | ErrorKind::NotFound);
        // Those that only the cache wants are given up first.
        if is_current && blames_uri && state.cached.is_empty() {
            for uri in state.subscribed.extract_if(.., |uri| !state.granted.contains(uri)) {
                tracing::warn!("the subscription to {uri:?} is refused: {refusal}");
            }
        }
        state.cached.clear();
        state.refusal = Some(refusal).filter(|_| is_current);
    }

    /// Waits until the stream is open as it is wanted now, or is down.
    pub async fn settle(&self) {
        let wanted = self.state.lock().wanted;
        let is_settled = || {
            let state = self.state.lock();
            state.is_down || state.settled >= Some(wanted)
        };
        if timeout(PATIENCE, until(&self.changed, is_settled)).await.is_err() {
            self.state.lock().is_down = true;
        }
    }

    /// Returns whether the stream was down before.
    fn note(&self, settled: u64, is_down: bool) -> bool {
        let mut state = self.state.lock();
        state.settled = Some(settled);
        let was_down = std::mem::replace(&mut state.is_down, is_down);
        drop(state);
        self.changed.notify_waiters();
        was_down
    }
}

/// Waits ever longer between attempts, until one has lasted.
struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(30);

    async fn after(&mut self, attempt: Instant) {
        if attempt.elapsed() > self.0.max(Duration::from_secs(5)) {
            self.0 = Self::FIRST;
        }
        sleep(self.0).await;
        self.0 = (self.0 * 2).min(Self::LONGEST);
    }
}

impl Core {
    pub async fn start_following(self: &Arc<Self>) {
        let core = self.clone();
        if self.revision().has_sessions() {
            tokio::spawn(async move {
                race(core.inbox.ended.raised(), core.read_standing_streams()).await
            });
        } else {
            tokio::spawn(async move { race(core.inbox.ended.raised(), core.listen()).await });
        }
        self.following.settle().await;
    }

    /// Subscribes before a resource is fetched, so that no change falls between the two. Returns
    /// whether the result may be cached.
    pub fn follow_for_cache(&self, topic: &Change) -> bool {
        let Change::Resource(uri) = topic else { return true };
        if self.revision().has_sessions()
            || !self.cache.is_enabled()
            || !self.agreement.read().declares("resources", "subscribe")
        {
            return true;
        }
        let (is_new, evicted) = {
            let mut state = self.following.state.lock();
            if !state.has_cacheable_resources && state.futile_reads >= MOST_FUTILE_READS {
                return false;
            }
            let cached = &mut state.cached;
            let is_new = !cached.contains(uri);
            cached.extend(is_new.then(|| uri.clone()));
            (is_new, if cached.len() > MOST_CACHED_URIS { cached.pop_front() } else { None })
        };
        evicted
            .into_iter()
            .for_each(|uri| self.cache.invalidate(self.server, Some(&Change::Resource(uri))));
        if is_new {
            self.following.reopen();
        }
        true
    }

    pub fn changed(&self, change: Change) {
        self.cache.invalidate(self.server, Some(&change));
        let is_wanted = matches!(change, Change::List(_))
            || self.revision().has_sessions()
            || self
                .following
                .subscribed()
                .into_iter()
                .any(|uri| change.concerns(&Change::Resource(uri)));
        if let Some(callback) = self.inbox.settings.on_change.clone().filter(|_| is_wanted) {
            let method = change.method();
            let size = if let Change::Resource(uri) = &change { uri.len() + 1 } else { 1 };
            let queued = self
                .inbox
                .shared
                .run(&self.inbox.runtime, size, move || callback(super::Change::of(change)));
            queued.unwrap_or_else(|reason| self.inbox.drops.inbound(method, reason));
        }
    }

    fn changing_lists(&self) -> Vec<Change> {
        let agreement = self.agreement.read();
        Kind::ALL
            .into_iter()
            .filter(|kind| agreement.declares(kind.plural(), "listChanged"))
            .map(Change::List)
            .collect()
    }

    /// Anything may have changed while nothing could be heard.
    pub fn missed_changes(&self) {
        self.cache.invalidate(self.server, None);
        let subscribed = self.following.subscribed().into_iter().map(Change::Resource);
        self.changing_lists().into_iter().chain(subscribed).for_each(|change| self.changed(change));
    }

    async fn listen(self: &Arc<Self>) {
        let (following, mut backoff) = (&self.following, Backoff(Backoff::FIRST));
        // The last stream stays open until the next is acknowledged, so that there is no gap.
        let mut _previous = None;
        loop {
            let (wanted, uris) = {
                let state = following.state.lock();
                (
                    state.wanted,
                    state.subscribed.iter().chain(&state.cached).cloned().collect::<BTreeSet<_>>(),
                )
            };
            let outdated = || until(&following.changed, || following.state.lock().wanted != wanted);
            let changes: Vec<_> = self
                .changing_lists()
                .into_iter()
                .chain(uris.into_iter().map(Change::Resource))
                .collect();
            if changes.is_empty() {
                _previous = None;
                following.note(wanted, false);
                outdated().await;
                continue;
            }
            let (watch, opened) =
                (self.watch(Method::Listen, None, Listeners::default()), Instant::now());
            let (core, watched, mut stream) =
                (self.clone(), watch.clone(), tokio::task::JoinSet::new());
            stream.spawn(async move {
                core.read_listen_stream(&watched, notifications::filter(&changes)).await
            });
            let mut ending = None;
            let ended = async { ending = stream.join_next().await };
            if race(watch.acknowledged.raised(), ended).await.is_some() {
                _previous = None;
                following.note_granted(std::mem::take(&mut watch.state.lock().granted));
                if following.note(wanted, false) {
                    self.missed_changes();
                }
                if race(outdated(), stream.join_next()).await.is_some() {
                    _previous = Some(stream);
                    continue;
                }
                self.cache.invalidate(self.server, None);
            } else if let Some(Ok(Some(refusal))) = ending {
                following.note_refusal(wanted, refusal);
            }
            following.note(wanted, true);
            backoff.after(opened).await;
        }
    }

    /// Gives the error that it ended with, if any.
    async fn read_listen_stream(
        self: &Arc<Self>,
        watch: &Arc<super::watch::Watch>,
        params: crate::json::Object,
    ) -> Option<Error> {
        let outcome = async {
            self.exchange(watch, &params, &mut self.link.clone().credentials(None).await?).await
        };
        let error = outcome.await.err()?;
        tracing::debug!("the listen stream has ended: {error}");
        Some(error)
    }

    async fn read_standing_streams(self: &Arc<Self>) {
        let (following, mut backoff, mut challenge) =
            (&self.following, Backoff(Backoff::FIRST), None);
        loop {
            let (opened, mut session) = (Instant::now(), None);
            let opening = async {
                session = Some(self.session(None).await?);
                let credentials = self.link.clone().credentials(challenge.take()).await?;
                self.link.clone().open_standing_stream(self.revision(), credentials).await
            };
            match opening.await {
                Ok(Some(reading)) => {
                    if following.note(0, false) {
                        self.missed_changes();
                    }
                    reading.await;
                    self.cache.invalidate(self.server, None);
                }
                Ok(None) => break,
                Err(LinkError::SessionEnded) => drop(self.session(session).await),
                Err(LinkError::Challenged { challenge: given, .. }) => challenge = Some(given),
                Err(error) => {
                    tracing::debug!("the standing stream did not open: {}", Error::from(error))
                }
            }
            following.note(0, true);
            backoff.after(opened).await;
        }
        following.note(0, true);
    }
}
