//! Keeps the record of a task whose handler runs in this process, and the handler in step with it.
//!
//! Nothing ever starts a handler from a record, so a task cannot run twice. A keeper that finds
//! its record ended or gone stops the handler.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::Tasks;
use super::store::Reader;
use super::watch::Watch;
use crate::Error;
use crate::call::task::{Keeper, TaskChannel};
use crate::call::{Exchange, race};

/// Counts a keeper for as long as it lives.
struct OnDuty(Arc<Tasks>);

impl Drop for OnDuty {
    fn drop(&mut self) {
        self.0.keepers.leave();
    }
}

impl Tasks {
    pub(in crate::server) fn keeper(self: &Arc<Self>, scopes: Vec<String>) -> Keeper {
        let tasks = self.clone();
        Box::new(move |exchange, channel| {
            tasks.keepers.enter();
            let duty = OnDuty(tasks);
            Box::pin(
                async move { duty.0.keep(&exchange, &channel, scopes).await }.in_current_span(),
            )
        })
    }

    async fn keep(&self, exchange: &Arc<Exchange>, channel: &TaskChannel, scopes: Vec<String>) {
        let expiry = Instant::now() + self.settings.lifetime;
        let task = match self.create(&exchange.origin, scopes).await {
            Ok(record) => record.task,
            Err(refusal) => return channel.refuse(refusal),
        };
        let id = task.task_id.clone();
        let _lease = self.backend.hold(&id, self.settings.lease);
        let watch = self.watchers.watch(vec![id.clone()], true);
        // If the request has ended, nobody learns the id, and the record is left to expire.
        if exchange.detach(channel, task) {
            let _ = timeout_at(expiry, self.follow(&id, channel, &watch)).await;
            exchange.release_task(&id);
        }
    }

    /// Returns when the record has ended or is gone. While the store is down the handler goes on,
    /// and its outcome waits.
    async fn follow(&self, id: &str, channel: &TaskChannel, watch: &Watch) {
        let mut next_look = Instant::now() + self.settings.tick();
        loop {
            let _ = timeout_at(next_look, race(channel.changed.notified(), watch.written())).await;
            next_look = match self.look(id, channel).await {
                Ok(true) => return,
                Ok(false) => Instant::now() + self.settings.tick(),
                Err(_) => Instant::now() + self.settings.tick().min(self.settings.poll_interval),
            };
        }
    }

    /// Says whether the task is over.
    async fn look(&self, id: &str, channel: &TaskChannel) -> Result<bool, Error> {
        let record =
            self.revise(id, Reader::Keeper, |r| r.follow(&mut channel.notes.lock())).await?;
        Ok(record.is_none_or(|record| record.task.status.is_final()))
    }
}
