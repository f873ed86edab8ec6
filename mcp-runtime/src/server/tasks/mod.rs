//! Calls that outlive their request.
//!
//! The record in the backend is the truth. Any replica reads, answers and cancels a task by
//! compare-and-swap on it, and the replica that runs the handler follows it: see `keeper`.

mod driver;
mod listen;
mod record;
mod requests;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

pub(super) use listen::Following;
pub(crate) use settings::TaskSettings;

use super::backend::Backend;
use crate::call::Gauge;
use watch::Watchers;

pub(crate) struct Tasks {
    backend: Arc<dyn Backend>,
    settings: TaskSettings,
    watchers: Arc<Watchers>,
    /// The tasks of this process whose outcome is not yet in the store.
    keepers: Gauge,
}

impl Tasks {
    pub(super) fn new(backend: Arc<dyn Backend>, settings: TaskSettings) -> Arc<Self> {
        let watchers = Arc::new(Watchers::default());
        let hearing = watchers.clone();
        backend.subscribe(Box::new(move |event| hearing.hear(event)));
        Arc::new(Self { backend, settings, watchers, keepers: Gauge::default() })
    }

    /// Waits for the outcomes of tasks that have ended to reach the store.
    pub(super) async fn flush(&self) {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
        if tokio::time::timeout(PATIENCE, self.keepers.emptied()).await.is_err() {
            let count = self.keepers.count();
            tracing::error!(
                "the outcomes of {count} tasks were not stored; they will read as failed"
            );
        }
    }
}
