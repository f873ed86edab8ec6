//! What a program does once its server has drained.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::call::BoxFuture;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct ShutdownHooks {
    hooks: Mutex<Vec<BoxFuture<()>>>,
    /// How many of the server's clones are being served.
    serving: Arc<AtomicUsize>,
}

/// Counts a server as being served, until it has drained or is dropped.
pub(super) struct Serving(Arc<AtomicUsize>);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl ShutdownHooks {
    pub(super) fn add(&self, hook: BoxFuture<()>) {
        self.hooks.lock().push(hook);
    }

    pub(super) fn hold_back(&self) -> Serving {
        self.serving.fetch_add(1, SeqCst);
        Serving(self.serving.clone())
    }

    /// Runs each once, unless a clone is still being served. One that panics or hangs costs no other.
    pub async fn run(&self, patience: Duration) {
        if self.serving.load(SeqCst) > 0 {
            return;
        }
        let hooks = std::mem::take(&mut *self.hooks.lock());
        for hook in hooks {
            let mut task = tokio::spawn(hook);
            if tokio::time::timeout(patience, &mut task).await.is_err() {
                task.abort();
                tracing::error!(
                    "abandoned an `on_shutdown` that outlasted the `shield_period` of {patience:?}"
                );
            }
        }
    }
}
