//! What the calls of job tools share.

use std::collections::HashMap;
use std::sync::Arc;

use crate::call::task::TaskChannel;
use crate::call::{Alarm, Context, Exchange};
use crate::error::Error;
use crate::server::tasks::store::TaskStore;
use crate::sync::Mutex;

pub(in crate::server::tasks) struct Jobs {
    pub(super) store: Arc<TaskStore>,
    /// The running calls of `job(join)` tools, by their key. Bounded by the requests in flight.
    pub(super) joinable: Mutex<HashMap<String, (Arc<Exchange>, Arc<TaskChannel>)>>,
}

impl Jobs {
    pub fn new(store: Arc<TaskStore>) -> Arc<Self> {
        Arc::new(Self { store, joinable: Mutex::default() })
    }

    pub(super) fn of(ctx: &Context) -> Result<Arc<Self>, Error> {
        ctx.attached().ok_or_else(|| Error::setup("only a running server has jobs"))
    }

    /// Makes the call a task when the window ends. If that fails, it goes on as an ordinary call.
    pub fn open_window(
        &self,
        exchange: &Arc<Exchange>,
        channel: &Arc<TaskChannel>,
    ) -> Option<Alarm> {
        exchange.keep_progress();
        let (store, call, channel) = (self.store.clone(), exchange.clone(), channel.clone());
        exchange.host().after(store.settings.job_window, async move {
            // A server that is shutting down could not be asked again.
            if !store.closing.is_raised() {
                let _ = Box::pin(channel.start(&call)).await;
            }
        })
    }
}
