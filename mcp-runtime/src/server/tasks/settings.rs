//! The settings for tasks.

use std::time::Duration;

use crate::error::Error;
use crate::handler::Definition;
use crate::server::Server;
use crate::server::config::FOR_EVER;

#[derive(Clone, Copy)]
pub(super) struct TaskSettings {
    pub(super) most: usize,
    pub(super) most_bytes: usize,
    pub(super) lifetime: Duration,
    pub(super) lease: Duration,
    pub(super) poll_interval: Duration,
    pub(super) job_window: Duration,
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            most: 10_000,
            most_bytes: 256 << 20,
            lifetime: Duration::from_secs(3600),
            lease: Duration::from_secs(30),
            poll_interval: Duration::from_secs(1),
            job_window: Duration::from_secs(45),
        }
    }
}

/// Only whoever installs a server knows its host's patience.
const WINDOW_VARIABLE: &str = "MCP_JOB_WINDOW";

impl TaskSettings {
    pub(super) fn read_environment(&mut self) -> Result<(), Error> {
        let value = std::env::var_os(WINDOW_VARIABLE).unwrap_or_default();
        let value = value.to_string_lossy();
        let text = value.trim().trim_matches(['"', '\'']);
        match humantime::parse_duration(text) {
            Ok(window) if window >= Duration::from_millis(1) => {
                self.job_window = window.min(FOR_EVER)
            }
            _ if text.is_empty() => {}
            _ => {
                return Err(Error::setup(format!(
                    "{WINDOW_VARIABLE} is {value:?}; give a period with its unit, such as `45s` or `4m`"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn warn_if_outlived(&self, handler: &Definition) {
        if let Some(timeout) = handler.task.and(handler.timeout).filter(|t| *t > self.lifetime) {
            tracing::warn!(
                "`{}` may run for {timeout:?}, but its task is gone after the `task_lifetime` of {:?}",
                handler.name,
                self.lifetime
            );
        }
    }

    /// How often a lease is renewed and a record is read unprompted. One renewal may fail.
    pub(super) fn tick(&self) -> Duration {
        self.lease / 3
    }
}

impl Server {
    /// Sets how many tasks may exist, counting those that have ended and not yet expired. A call
    /// that would make one more is refused. The default is 10,000.
    pub fn max_tasks(mut self, tasks: usize) -> Self {
        self.config.modules.edit(|set: &mut TaskSettings| set.most = tasks);
        self
    }

    /// Sets how many bytes of tasks and their results this process may hold before it starts no
    /// more. The default is 256 MiB. For Redis, set the store's own `maxmemory`.
    pub fn max_task_memory(mut self, bytes: usize) -> Self {
        self.config.modules.edit(|set: &mut TaskSettings| set.most_bytes = bytes);
        self
    }

    /// Sets how long a task exists, from its start. Then its result is gone, and its handler is
    /// stopped if it still runs. The default is one hour.
    pub fn task_lifetime(mut self, period: Duration) -> Self {
        let period = self.task_period("task_lifetime", period);
        self.config.modules.edit(|set: &mut TaskSettings| set.lifetime = period);
        self
    }

    /// Sets how long a replica may be silent before the others report its tasks as failed. The
    /// default is 30 s.
    pub fn task_lease(mut self, period: Duration) -> Self {
        let period = self.task_period("task_lease", period);
        self.config.modules.edit(|set: &mut TaskSettings| set.lease = period);
        self
    }

    /// Sets how long clients are asked to wait between two looks at a task. The default is 1 s.
    pub fn task_poll_interval(mut self, period: Duration) -> Self {
        let period = self.task_period("task_poll_interval", period);
        self.config.modules.edit(|set: &mut TaskSettings| set.poll_interval = period);
        self
    }

    /// Sets how long the call of a `job` tool, or a wait for it, lasts before it is answered with
    /// a status. The default is 45 s. The variable `MCP_JOB_WINDOW`, as `4m`, overrides this.
    pub fn job_window(mut self, period: Duration) -> Self {
        let period = self.task_period("job_window", period);
        self.config.modules.edit(|set: &mut TaskSettings| set.job_window = period);
        self
    }

    fn task_period(&mut self, setting: &str, period: Duration) -> Duration {
        if period < Duration::from_millis(1) {
            self.problems.push(format!("`{setting}` must be at least 1 ms, not {period:?}"));
        }
        period.min(FOR_EVER)
    }
}
