//! Runs the program's callbacks in order on a blocking thread, so that none holds up the reader.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::call::{DropReason, Serial};

pub(super) struct CallbackQueue {
    serial: Arc<Serial>,
    runtime: Handle,
}

impl CallbackQueue {
    pub fn new(runtime: Handle) -> Self {
        Self { serial: Arc::default(), runtime }
    }

    /// `size` is the bytes that the callback holds, which count against the queue's bound.
    pub fn run(
        &self,
        size: usize,
        callback: impl FnOnce() + Send + 'static,
    ) -> Result<(), DropReason> {
        if self.serial.push(size, Box::new(callback))? {
            let serial = self.serial.clone();
            self.runtime.spawn_blocking(move || serial.drain());
        }
        Ok(())
    }

    /// Waits for those that are queued now.
    pub async fn settle(&self) {
        if !self.serial.is_idle() {
            let (reached, end) = oneshot::channel::<()>();
            let _ = self.run(0, move || drop(reached));
            let _ = end.await;
        }
    }
}
