//! What the calls of job tools share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::call::task::TaskChannel;
use crate::call::task::job::JobState;
use crate::call::{Alarm, Context, Exchange, Flag};
use crate::error::Error;
use crate::handler::Definition;
use crate::model::Level;
use crate::server::tasks::store::TaskStore;
use crate::sync::Mutex;
use crate::wire::app;

/// The first window of a job that a person watches, since its view needs a ticket to show anything.
const LIVE_WINDOW: Duration = Duration::from_secs(2);

/// A call that its repeats find.
pub(super) struct Joinable {
    pub exchange: Arc<Exchange>,
    pub channel: Arc<TaskChannel>,
    /// It has found nobody to join, and does the work itself.
    pub runs: Flag,
    pub has_left: Flag,
}

pub(in crate::server::tasks) struct Jobs {
    pub(super) store: Arc<TaskStore>,
    /// The running calls of `job(join)` tools, by their key. Bounded by the requests in flight.
    pub(super) joinable: Mutex<HashMap<String, Arc<Joinable>>>,
}

/// Whether the live view shows this call.
pub(in crate::server::tasks) fn is_watched(tool: &Definition, call: &Exchange) -> bool {
    tool.app.is_live && app::is_declared(&call.meta) == Some(true)
}

impl Jobs {
    pub fn new(store: Arc<TaskStore>) -> Arc<Self> {
        Arc::new(Self { store, joinable: Mutex::default() })
    }

    pub(super) fn of(ctx: &Context) -> Result<Arc<Self>, Error> {
        ctx.attached().ok_or_else(|| Error::setup("only a running server has jobs"))
    }

    pub(super) fn first_window(&self, tool: &Definition, call: &Exchange) -> Duration {
        let window = self.store.settings.job_window;
        if is_watched(tool, call) { window.min(LIVE_WINDOW) } else { window }
    }

    /// Makes the call a task when the window ends. If that fails, it goes on as an ordinary call.
    pub fn open_window(
        &self,
        tool: &Definition,
        exchange: &Arc<Exchange>,
        channel: &Arc<TaskChannel>,
    ) -> Option<Alarm> {
        exchange.keep_progress();
        if is_watched(tool, exchange) {
            exchange.keep_logs(Some(Level::Info));
            channel.keep_early_logs(exchange, JobState::running_for(Duration::ZERO));
        }
        let (store, call, channel) = (self.store.clone(), exchange.clone(), channel.clone());
        exchange.host().after(self.first_window(tool, exchange), async move {
            // A server that is shutting down could not be asked again.
            if !store.closing.is_raised() {
                let _ = Box::pin(channel.start(&call)).await;
            }
        })
    }
}
