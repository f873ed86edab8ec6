//! The requests that have been sent and not yet answered.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::oneshot;

use super::tracker::RequestTracker;
use crate::call::Flag;
use crate::error::Error;
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct PendingRequests {
    table: Mutex<Table>,
    /// Raised when the connection has ended.
    pub closed: Flag,
}

#[derive(Default)]
struct Table {
    by_id: HashMap<u64, Entry>,
    /// Why the connection has ended.
    failure: Option<Error>,
}

struct Entry {
    tracker: Arc<RequestTracker>,
    reply: oneshot::Sender<Result<Value, Error>>,
    /// Kept here and not in the tracker, since each round trip counts anew.
    highest_progress: f64,
}

impl PendingRequests {
    /// Gives what will receive the response. Fails if the connection has ended.
    pub fn insert(
        &self,
        id: u64,
        tracker: Arc<RequestTracker>,
    ) -> Result<oneshot::Receiver<Result<Value, Error>>, Error> {
        let (reply, response) = oneshot::channel();
        let mut table = self.table.lock();
        table.failure.clone().map_or(Ok(()), Err)?;
        table.by_id.insert(id, Entry { tracker, reply, highest_progress: f64::NEG_INFINITY });
        Ok(response)
    }

    /// Returns whether the request was still unanswered.
    pub fn remove(&self, id: u64) -> bool {
        self.table.lock().by_id.remove(&id).is_some()
    }

    pub fn resolve(&self, id: u64, outcome: Result<Value, Error>) {
        let entry = self.table.lock().by_id.remove(&id);
        if let Some(entry) = entry {
            let _ = entry.reply.send(outcome);
        }
    }

    /// Ends the connection. Every request fails with the first such error, now and later.
    pub fn close(&self, error: Error) {
        let mut table = self.table.lock();
        let error = table.failure.get_or_insert(error).clone();
        for (_, entry) in table.by_id.drain() {
            let _ = entry.reply.send(Err(error.clone()));
        }
        drop(table);
        self.closed.raise();
    }

    pub fn check_open(&self) -> Result<(), Error> {
        self.table.lock().failure.clone().map_or(Ok(()), Err)
    }

    pub fn tracker(&self, id: u64) -> Option<Arc<RequestTracker>> {
        self.table.lock().by_id.get(&id).map(|entry| entry.tracker.clone())
    }

    /// The requests for a tool, prompt or resource, which are those that make a server log or ask.
    pub fn invocations(&self) -> Vec<Arc<RequestTracker>> {
        let table = self.table.lock();
        let trackers = table.by_id.values().map(|entry| &entry.tracker);
        trackers.filter(|tracker| tracker.subject.is_some()).cloned().collect()
    }

    /// Gives the request's tracker, and whether `done` is more than it has reported before.
    pub fn note_progress(&self, id: u64, done: f64) -> Option<(Arc<RequestTracker>, bool)> {
        let mut table = self.table.lock();
        let entry = table.by_id.get_mut(&id)?;
        let rises = done > entry.highest_progress;
        entry.highest_progress = entry.highest_progress.max(done);
        Some((entry.tracker.clone(), rises))
    }
}
