//! What the requests of one running server have in common.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tracing_subscriber::filter::Targets;

use super::mask::Secrets;
use super::signal::Gauge;
use super::state::States;
use super::{DropLog, Exchange};
use crate::RequestId;
use crate::sync::Mutex;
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
    pub ignored_keys: Vec<String>,
    #[cfg(feature = "elicit")]
    pub seal: super::input_requests::Seal,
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
            // Gemini CLI adds this to the schema of every tool, and passes it on.
            ignored_keys: vec!["wait_for_previous".into()],
            #[cfg(feature = "elicit")]
            seal: Default::default(),
        }
    }
}

/// What exists from `Server::new` on, because the server's handle needs it too.
#[derive(Default)]
pub(crate) struct Shared {
    pub drops: DropLog,
    pub secrets: Secrets,
    pub states: States,
}

pub(crate) struct Environment {
    pub shared: Arc<Shared>,
    pub limits: Limits,
    pub identity: Identity,
    /// The `tracing` events that go to clients.
    pub forwarded: Option<Targets>,
    /// For `Context::server`. Its type is not known at this level.
    pub server: Option<Arc<dyn Any + Send + Sync>>,
    runtime: Option<Handle>,
    /// Whether a handler that does not yield keeps everything else from running.
    pub(super) has_one_thread: bool,
    /// The requests that can still be cancelled, by session and id.
    pub(super) unanswered: Mutex<HashMap<(u64, RequestId), Arc<Exchange>>>,
    /// Handlers that have not ended, answered or not.
    pub working: Gauge,
    pub shielded: Gauge,
}

impl Environment {
    pub fn new(shared: Arc<Shared>, limits: Limits, identity: Identity) -> Self {
        let runtime = Handle::try_current().ok();
        Self {
            shared,
            limits,
            identity,
            forwarded: None,
            server: None,
            has_one_thread: runtime
                .iter()
                .any(|r| r.runtime_flavor() == RuntimeFlavor::CurrentThread),
            runtime,
            unanswered: Mutex::default(),
            working: Gauge::default(),
            shielded: Gauge::default(),
        }
    }

    /// Starts a task from any thread, even from a handler that goes on to compute.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = &self.runtime {
            super::spawn_on(runtime, task);
            super::share_worker();
        }
    }

    pub fn find(&self, session: u64, id: RequestId) -> Option<Arc<Exchange>> {
        self.unanswered.lock().get(&(session, id)).cloned()
    }

    pub fn all_unanswered(&self) -> Vec<Arc<Exchange>> {
        self.unanswered.lock().values().cloned().collect()
    }
}
