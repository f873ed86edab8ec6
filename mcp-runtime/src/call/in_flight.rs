//! The work that a running server has taken on, where a cancellation or a shutdown finds it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Semaphore;

use super::alarms::Alarms;
use super::signal::{BoxFuture, Gauge};
use crate::error::{Error, code};
use crate::jsonrpc::RequestId;
use crate::sync::Mutex;

/// A request, as those see it who may have to end it.
pub(crate) trait Stoppable: Send + Sync {
    /// The client gives it up: its handler is stopped, and nothing more is sent.
    fn cancel(&self);
    /// Stops its handler, and answers that the server had to shut down.
    fn shut_down(self: Arc<Self>) -> BoxFuture<()>;
    /// Stops its handler because the server is gone. A task is left as failed.
    fn abandon(&self);
}

/// The places for plain functions, each of which takes a thread of tokio's blocking pool.
#[derive(Clone)]
pub(crate) struct BlockingCalls(pub Arc<Semaphore>);

impl BlockingCalls {
    pub fn new(most: usize) -> Self {
        Self(Arc::new(Semaphore::new(most.clamp(1, Semaphore::MAX_PERMITS))))
    }
}

impl Default for BlockingCalls {
    /// That pool has 512 threads unless the program says otherwise. Files and name look-ups need
    /// some of them.
    fn default() -> Self {
        Self::new(384)
    }
}

pub(crate) struct InFlight {
    /// The requests that have no response yet, by session and id.
    requests: Mutex<HashMap<(u64, RequestId), Arc<dyn Stoppable>>>,
    /// The requests that were answered with a task, by the task's id.
    tasks: Mutex<HashMap<String, Arc<dyn Stoppable>>>,
    /// Handlers that have not ended, answered or not.
    pub handlers: Gauge,
    pub shields: Gauge,
    /// Long responses that a transport still holds for their clients.
    pub unread: Gauge,
    pub blocking_calls: BlockingCalls,
    pub(super) alarms: Alarms,
}

impl InFlight {
    pub fn new(blocking_calls: BlockingCalls) -> Self {
        let (requests, tasks, handlers, shields, unread, alarms) = Default::default();
        Self { requests, tasks, handlers, shields, unread, blocking_calls, alarms }
    }

    /// Takes on a request and counts its handler, unless `most` are in flight.
    pub(super) fn admit(
        &self,
        key: (u64, RequestId),
        request: Arc<dyn Stoppable>,
        most: usize,
    ) -> Result<(), Error> {
        match self.requests.lock().entry(key) {
            Entry::Occupied(_) => Err(Error::coded(
                code::INVALID_REQUEST,
                "a request with this id is still in flight",
            )),
            Entry::Vacant(_) if self.handlers.count() + self.unread.count() >= most => {
                Err(Error::internal(format!(
                    "the server is busy with {most} requests, its `max_in_flight`; this one was not started"
                )))
            }
            Entry::Vacant(slot) => {
                slot.insert(request);
                self.handlers.enter();
                Ok(())
            }
        }
    }

    pub(super) fn remove_request(&self, session: u64, id: RequestId) {
        let _removed = self.requests.lock().remove(&(session, id));
    }

    /// A cancellation that has crossed the response finds nothing, which is no fault.
    pub fn cancel(&self, session: u64, id: RequestId) {
        let found = self.requests.lock().get(&(session, id)).cloned();
        if let Some(request) = found {
            request.cancel();
        }
    }

    pub fn cancel_session(&self, session: u64) {
        let requests = self.requests.lock();
        let own = requests.iter().filter(|((of, _), _)| *of == session);
        let own: Vec<_> = own.map(|(_, request)| request.clone()).collect();
        drop(requests);
        for request in own {
            request.cancel();
        }
    }

    /// Keeps a task in the table for as long as the guard lives. A request enters it before it
    /// leaves the other one, so that [`Self::all`] cannot miss it.
    #[allow(dead_code, reason = "only the `tasks` feature has tasks")]
    pub fn add_task<'a>(&'a self, id: &'a str, request: Arc<dyn Stoppable>) -> impl Drop + 'a {
        struct Guard<'a>(&'a InFlight, &'a str);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                let _removed = self.0.tasks.lock().remove(self.1);
            }
        }
        self.tasks.lock().insert(id.into(), request);
        Guard(self, id)
    }

    pub fn all(&self) -> Vec<Arc<dyn Stoppable>> {
        let mut all: Vec<_> = self.requests.lock().values().cloned().collect();
        all.extend(self.tasks.lock().values().cloned());
        all
    }
}
