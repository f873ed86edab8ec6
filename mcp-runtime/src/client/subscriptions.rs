//! Which changes the client wants to hear of, and how far the server has agreed to tell them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::known_server::KnownServer;
use super::notifications::NotificationRouter;
use crate::call::until;
use crate::error::{Error, ErrorKind};
use crate::sync::Mutex;
use crate::wire::Change;

/// The most resources that are subscribed to only for the cache's sake.
const MOST_CACHED_URIS: usize = 256;
/// Subscribing to one more resource costs a new stream. Most servers let none be cached, so after
/// this many such reads, and no other, the client stops paying for that.
const MOST_FUTILE_READS: u32 = 8;
/// A server that does not acknowledge in this time is not waited for. Cached results then last as
/// long as their hints say.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Subscriptions {
    server: Arc<KnownServer>,
    notifications: Arc<NotificationRouter>,
    state: Mutex<State>,
    state_changed: Notify,
}

#[derive(Default)]
struct State {
    /// The URIs that the program has subscribed to.
    subscribed: BTreeSet<String>,
    /// The URIs whose contents may be cached, oldest first.
    cached: VecDeque<String>,
    /// The URIs in the latest acknowledgement.
    granted: BTreeSet<String>,
    /// Rises whenever `subscribed` or `cached` calls for a new stream.
    version: u64,
    /// The latest version for which the stream has opened, or has failed to.
    tried_version: Option<u64>,
    is_down: bool,
    /// Why the server refused the latest stream.
    stream_error: Option<Error>,
    /// How many reads there have been while none could be cached.
    futile_reads: u32,
    has_cacheable_resources: bool,
}

impl Subscriptions {
    pub fn new(server: Arc<KnownServer>, notifications: Arc<NotificationRouter>) -> Self {
        Self { server, notifications, state: Mutex::default(), state_changed: Notify::new() }
    }

    pub fn subscribed(&self) -> Vec<String> {
        self.state.lock().subscribed.iter().cloned().collect()
    }

    /// Returns whether that changed anything.
    pub fn set_subscribed(&self, uri: &str, is_wanted: bool) -> bool {
        let subscribed = &mut self.state.lock().subscribed;
        if is_wanted { subscribed.insert(uri.into()) } else { subscribed.remove(uri) }
    }

    /// Subscribes before a resource is fetched, so that no change falls between the two. Returns
    /// whether the result may be cached.
    pub fn subscribe_for_cache(&self, uri: &str) -> bool {
        if self.server.revision().has_sessions()
            || !self.server.cache.is_enabled()
            || !self.server.description.read().takes_subscriptions()
        {
            return true;
        }
        let mut state = self.state.lock();
        if !state.has_cacheable_resources && state.futile_reads >= MOST_FUTILE_READS {
            return false;
        }
        if state.cached.iter().any(|cached| cached == uri) {
            return true;
        }
        state.cached.push_back(uri.into());
        let is_full = state.cached.len() > MOST_CACHED_URIS;
        let evicted = if is_full { state.cached.pop_front() } else { None };
        drop(state);
        if let Some(uri) = evicted {
            self.server.invalidate(Some(&Change::Resource(uri)));
        }
        self.reopen();
        true
    }

    /// Notes for how long the server lets a resource that was read be cached.
    pub fn note_read(&self, ttl: Duration) {
        let mut state = self.state.lock();
        state.has_cacheable_resources |= !ttl.is_zero();
        state.futile_reads = state.futile_reads.saturating_add(1);
    }

    /// Asks for a new listen stream, with the URIs that are wanted now.
    pub fn reopen(&self) {
        let mut state = self.state.lock();
        (state.version, state.stream_error) = (state.version + 1, None);
        drop(state);
        self.state_changed.notify_waiters();
    }

    /// Waits for an attempt to open the stream as it is wanted now. Says why `uri` is not on it.
    pub async fn why_not_granted(&self, uri: &str) -> Option<Error> {
        let version = Some(self.state.lock().version);
        let was_tried = || self.state.lock().tried_version >= version;
        timeout(PATIENCE, until(&self.state_changed, was_tried)).await.ok()?;
        let state = self.state.lock();
        let is_left_out = !state.is_down && !state.granted.contains(uri);
        let left_out =
            || Error::local(ErrorKind::Unsupported, format!("the server does not follow {uri:?}"));
        state.stream_error.clone().or_else(|| is_left_out.then(left_out))
    }

    /// Waits until the stream is open as it is wanted now, or is down.
    pub async fn settle(&self) {
        let version = self.state.lock().version;
        let is_settled = || {
            let state = self.state.lock();
            state.is_down || state.tried_version >= Some(version)
        };
        if timeout(PATIENCE, until(&self.state_changed, is_settled)).await.is_err() {
            self.state.lock().is_down = true;
        }
    }

    /// All that a listen stream should ask for, and the version of that.
    pub fn wanted(&self) -> (u64, Vec<Change>) {
        let mut changes = self.server.description.read().changing_lists();
        let state = self.state.lock();
        let uris: BTreeSet<_> = state.subscribed.iter().chain(&state.cached).cloned().collect();
        changes.extend(uris.into_iter().map(Change::Resource));
        (state.version, changes)
    }

    /// Waits until something else is wanted than in `version`.
    pub async fn outdated(&self, version: u64) {
        until(&self.state_changed, || self.state.lock().version != version).await;
    }

    pub fn note_granted(&self, changes: Vec<Change>) {
        let uri = |change| if let Change::Resource(uri) = change { Some(uri) } else { None };
        self.state.lock().granted = changes.into_iter().filter_map(uri).collect();
    }

    /// Gives up the URIs that may have caused the error, so that one which the server will not take
    /// does not cost the program its other subscriptions.
    pub fn note_refused(&self, version: u64, error: Error) {
        let state = &mut *self.state.lock();
        let is_current = state.version == version;
        let blames_uri = matches!(error.kind(), ErrorKind::InvalidParams | ErrorKind::NotFound);
        // Those that only the cache wants are given up first.
        if is_current && blames_uri && state.cached.is_empty() {
            for uri in state.subscribed.extract_if(.., |uri| !state.granted.contains(uri)) {
                tracing::warn!("the subscription to {uri:?} is refused: {error}");
            }
        }
        state.cached.clear();
        state.stream_error = Some(error).filter(|_| is_current);
    }

    /// Returns whether the stream was down before.
    pub fn note_up(&self, version: u64) -> bool {
        self.note_tried(version, false)
    }

    pub fn note_down(&self, version: u64) {
        self.note_tried(version, true);
    }

    fn note_tried(&self, version: u64, is_down: bool) -> bool {
        let mut state = self.state.lock();
        state.tried_version = Some(version);
        let was_down = std::mem::replace(&mut state.is_down, is_down);
        drop(state);
        self.state_changed.notify_waiters();
        was_down
    }

    /// Tells the cache of a change, and the program too unless only the cache had asked for it.
    pub fn changed(&self, change: Change) {
        self.server.invalidate(Some(&change));
        let is_wanted = matches!(change, Change::List(_))
            || self.server.revision().has_sessions()
            || self.subscribed().into_iter().any(|uri| change.concerns(&Change::Resource(uri)));
        if is_wanted {
            self.notifications.change(change);
        }
    }

    /// Reports everything as changed, since anything may have while no stream was open.
    pub fn assume_all_changed(&self) {
        self.server.invalidate(None);
        let lists = self.server.description.read().changing_lists();
        for change in lists.into_iter().chain(self.subscribed().into_iter().map(Change::Resource)) {
            self.changed(change);
        }
    }
}
