//! Runs handlers on the runtime, and keeps the runtime responsive while they compute.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use tokio::runtime::{Handle, RuntimeFlavor};

use super::watchdog::Watchdog;
use crate::call::{BoxFuture, spawn_on};

pub(crate) struct Executor {
    runtime: Handle,
    /// Started with the first execution. `None` if the runtime has no other worker to wake.
    watchdog: OnceLock<Option<Arc<Watchdog>>>,
}

impl Executor {
    pub fn new(runtime: Handle) -> Self {
        Self { runtime, watchdog: OnceLock::new() }
    }

    pub fn spawn(&self, mut execution: BoxFuture<()>) {
        let watchdog = self.watchdog.get_or_init(|| self.start_watchdog()).clone();
        self.runtime.spawn(poll_fn(move |cx| {
            let Some(watchdog) = &watchdog else { return execution.as_mut().poll(cx) };
            watchdog.begin();
            let polled = execution.as_mut().poll(cx);
            watchdog.end();
            polled
        }));
    }

    /// A tokio worker that computes for long may be the only one that was watching timers and
    /// sockets. Spawning an empty task from outside wakes another to take that over.
    fn start_watchdog(&self) -> Option<Arc<Watchdog>> {
        if self.runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
            return None;
        }
        let runtime = self.runtime.clone();
        Watchdog::start(move || drop(spawn_on(&runtime, async {}))).ok().map(Arc::new)
    }
}
