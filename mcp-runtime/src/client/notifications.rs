//! Hands what the server reports to the program's callbacks, and counts what is dropped.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Handle;

use super::callbacks::CallbackQueue;
use super::config::ClientConfig;
use super::feedback::{Change, Log};
use super::pending::Candidates;
use super::tracker::RequestTracker;
use crate::call::{DropLog, DropReason};
use crate::jsonrpc::Payloads;
use crate::sync::Mutex;
use crate::wire::{self, notifications};

pub(super) struct NotificationRouter {
    config: Arc<ClientConfig>,
    /// For the callbacks that belong to no one request.
    shared: CallbackQueue,
    pub drops: Arc<DropLog>,
    watchers: Mutex<Vec<Weak<dyn Watcher>>>,
}

/// Hears of what belongs to no call, on the thread that reads. It must not block.
pub(crate) trait Watcher: Send + Sync {
    fn changed(&self, change: &wire::Change);
    /// A message came that may be about any of several calls, or none.
    fn strayed(&self, method: &str);
}

impl NotificationRouter {
    pub fn new(config: Arc<ClientConfig>, runtime: Handle) -> Self {
        Self {
            config,
            shared: CallbackQueue::new(runtime),
            drops: Arc::default(),
            watchers: Mutex::default(),
        }
    }

    #[allow(dead_code, reason = "only a gateway watches")]
    pub fn add_watcher(&self, watcher: Weak<dyn Watcher>) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|other| other.strong_count() > 0);
        watchers.push(watcher);
    }

    /// Only a gateway watches.
    pub fn is_watched(&self) -> bool {
        !self.watchers.lock().is_empty()
    }

    pub fn payloads(&self) -> Payloads {
        if self.is_watched() { Payloads::Unread } else { Payloads::Read }
    }

    fn watchers(&self) -> Vec<Arc<dyn Watcher>> {
        self.watchers.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Tells the watchers of a message whose call is not certain. Returns whether there are any.
    pub fn note_stray(&self, method: &str) -> bool {
        self.watchers().iter().map(|watcher| watcher.strayed(method)).count() > 0
    }

    pub fn log(
        &self,
        params: &Value,
        size: usize,
        candidates: &Candidates,
    ) -> Result<(), DropReason> {
        let mut log = Log::read(params).ok_or(DropReason::BadParams)?;
        let owner = candidates.certain().filter(|owner| !owner.state.lock().is_dropped);
        log.operation = owner.map(|owner| owner.id);
        let is_tapped = owner.map_or_else(
            || self.note_stray(notifications::LOG),
            |owner| owner.tap(notifications::LOG, params),
        );
        let shared = self.config.on_log.clone().map(|on_log| {
            let log = log.clone();
            self.run_shared(&candidates.running, size, move || on_log(log))
        });
        let own = owner.filter(|owner| owner.listeners.on_log.is_some()).map(|owner| {
            let tracker = owner.clone();
            owner.callbacks.run(size, move || {
                if let Some(callback) = &tracker.listeners.on_log {
                    callback.lock()(log);
                }
            })
        });
        if shared.is_none() && own.is_none() && !is_tapped {
            return Err(DropReason::Unhandled);
        }
        shared.into_iter().chain(own).collect()
    }

    /// A notification that the client itself has no use for.
    pub fn custom(
        &self,
        method: &str,
        params: Value,
        size: usize,
        candidates: &Candidates,
    ) -> Result<(), DropReason> {
        let is_tapped = tap(candidates, method, &params) || self.note_stray(method);
        if !self.config.receivers.handle(method) {
            return if is_tapped { Ok(()) } else { Err(DropReason::Unhandled) };
        }
        let (config, drops, method) = (self.config.clone(), self.drops.clone(), method.to_owned());
        self.run_shared(&candidates.running, size, move || {
            config.receivers.deliver(&method, &params, &drops)
        })
    }

    pub fn change(&self, change: wire::Change) {
        self.watchers().iter().for_each(|watcher| watcher.changed(&change));
        let Some(callback) = self.config.on_change.clone() else { return };
        let method = change.method();
        let size = if let wire::Change::Resource(uri) = &change { uri.len() + 1 } else { 1 };
        if let Err(reason) = self.shared.run(size, move || callback(Change::of(change))) {
            self.drops.inbound(method, reason);
        }
    }

    pub fn stderr(&self, line: String) {
        match self.config.on_stderr.clone() {
            Some(callback) => {
                // Lines that are too far ahead of the callback are lost, rather than block the child.
                let _ = self.shared.run(line.len() + 1, move || callback(line));
            }
            None => tracing::debug!(target: "mcp::stderr", "{line:?}"),
        }
    }

    /// Waits for the callbacks that have been queued about a request.
    pub async fn settle(&self, tracker: &RequestTracker) {
        tracker.callbacks.settle().await;
        if tracker.state.lock().awaits_shared_callbacks {
            self.settle_shared().await;
        }
    }

    /// Gives the shared callbacks only a moment to catch up, since a slow one may be about another
    /// request, or be waiting for this very one.
    pub async fn settle_shared(&self) {
        const MOMENT: Duration = Duration::from_millis(250);
        let _ = tokio::time::timeout(MOMENT, self.shared.settle()).await;
    }

    fn run_shared(
        &self,
        candidates: &[Arc<RequestTracker>],
        size: usize,
        callback: impl FnOnce() + Send + 'static,
    ) -> Result<(), DropReason> {
        for tracker in candidates {
            tracker.state.lock().awaits_shared_callbacks = true;
        }
        self.shared.run(size, callback)
    }
}

/// Returns whether any of the requests has a tap.
fn tap(candidates: &Candidates, method: &str, params: &Value) -> bool {
    let mut is_tapped = false;
    let is_certain = candidates.certain().is_some();
    for tracker in
        candidates.running.iter().filter(|one| is_certain || one.listeners.relay.is_none())
    {
        is_tapped |= tracker.tap(method, params);
    }
    is_tapped
}
