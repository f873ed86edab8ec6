//! What a request needs of the server that runs it.

use std::any::Any;
use std::time::Duration;

use tokio::runtime::Handle;
use tracing_subscriber::filter::Targets;

use super::alarms::Alarm;
use super::drops::DropLog;
use super::in_flight::InFlight;
use super::mask::Secrets;
use super::signal::{share_worker, spawn_on};
use super::state::States;
use crate::wire::Identity;

/// The settings of [`Server`](crate::Server) that bound something; its setters explain them.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub message_size: usize,
    pub in_flight: usize,
    pub queued_output: usize,
    pub drain_period: Duration,
    pub shield_period: Duration,
    pub progress_step: f64,
    pub progress_interval: Duration,
    pub page_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 32 << 20,
            in_flight: 16_384,
            queued_output: 8 << 20,
            drain_period: Duration::from_secs(10),
            shield_period: Duration::from_secs(60),
            progress_step: 0.05,
            progress_interval: Duration::from_secs(1),
            page_size: 1000,
        }
    }
}

/// A running server, or what stands in for one under a detached context.
pub(crate) trait Host: Any + Send + Sync {
    fn limits(&self) -> &Limits;
    fn identity(&self) -> &Identity;
    fn drops(&self) -> &DropLog;
    fn secrets(&self) -> &Secrets;
    fn states(&self) -> &States;
    fn in_flight(&self) -> &InFlight;
    /// `None` where there is no server.
    fn runtime(&self) -> Option<&Handle>;
    /// The `tracing` events that go to clients.
    fn forwarded(&self) -> Option<&Targets>;
    /// The server's filters, whose type only it knows.
    fn filters(&self) -> Option<&dyn Any> {
        None
    }
}

impl dyn Host {
    /// Starts a task after a delay, unless the alarm has been dropped by then.
    pub fn after(
        &self,
        delay: Duration,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Option<Alarm> {
        self.in_flight().alarms.set(self.runtime()?, delay, Box::pin(task))
    }

    /// Starts a task from any thread, even from a handler that goes on to compute.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = self.runtime() {
            spawn_on(runtime, task);
            share_worker();
        }
    }
}
