//! A server that has started, and its orderly end.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

use super::config::Config;
use super::executor::Executor;
use super::handle::Hub;
use super::{Execution, Server};
use crate::Error;
use crate::call::{Environment, Flag, Serial, spawn_on};
use crate::wire::Identity;

pub(crate) struct RunningServer {
    pub state: Arc<Hub>,
    pub env: Arc<Environment>,
    pub config: Config,
    pub runtime: Handle,
    #[cfg(feature = "tasks")]
    pub(super) tasks: Arc<super::tasks::Tasks>,
    /// Raised when no more requests are taken.
    pub closing: Flag,
    /// The callbacks for custom notifications.
    pub(super) callbacks: Serial,
    executor: Executor,
}

impl RunningServer {
    /// Checks the set-up. Must be called inside a runtime.
    pub fn start(server: Server) -> Result<Arc<Self>, Error> {
        let Server { state, config, mut problems, .. } = server;
        config.forwarded.iter().for_each(super::diagnostics::enable_forwarding);
        for definition in state.registry.read().all() {
            problems.extend(definition.missing_states(&state.shared));
            definition.warn_unenforced();
            #[cfg(feature = "tasks")]
            config.tasks.warn_if_outlived(definition);
        }
        if !problems.is_empty() {
            return Err(Error::setup(format!(
                "the server cannot start:\n- {}",
                problems.join("\n- ")
            )));
        }
        let runtime = Handle::try_current().map_err(Error::setup)?;
        #[cfg(feature = "tasks")]
        let backend = super::backend::open(&config)?;
        #[cfg(feature = "tasks")]
        super::relay::Relay::offer(&state, &backend);
        let identity = Identity::new(config.info.clone());
        let mut env = Environment::new(state.shared.clone(), config.limits.clone(), identity);
        env.forwarded.clone_from(&config.forwarded);
        env.server = Some(state.clone());
        let (closing, callbacks) = Default::default();
        Ok(Arc::new(Self {
            #[cfg(feature = "tasks")]
            tasks: super::tasks::Tasks::new(backend, config.tasks),
            state,
            env: Arc::new(env),
            config,
            executor: Executor::new(runtime.clone()),
            runtime,
            closing,
            callbacks,
        }))
    }

    /// Runs a job on the runtime.
    pub fn spawn(&self, execution: Execution) {
        self.executor.spawn(execution);
    }

    /// Takes no more requests, and gives those that are running their time.
    pub async fn drain(&self) {
        let (started, env) = (Instant::now(), &self.env);
        self.closing.raise();
        if timeout(env.limits.drain_period, env.working.emptied()).await.is_err() {
            let cause = "The request was not done when the server had to shut down";
            let interruptions: Vec<_> = (env.all_unanswered().into_iter())
                .map(|exchange| {
                    spawn_on(
                        &self.runtime,
                        exchange.interrupt(cause.into(), |text| Err(Error::internal(text))),
                    )
                })
                .collect();
            for interruption in interruptions {
                let _ = interruption.await;
            }
        }
        #[cfg(feature = "tasks")]
        self.tasks.flush().await;
        if timeout_at(started + env.limits.shield_period, env.shielded.emptied()).await.is_err() {
            let (count, period) = (env.shielded.count(), env.limits.shield_period);
            tracing::error!(
                "abandoned {count} pieces of shielded work that outlasted the `shield_period` of {period:?}"
            );
        }
    }
}
