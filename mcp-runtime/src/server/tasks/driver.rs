//! Keeps the record of a task whose handler runs in this process, and the handler in step with it.
//!
//! Nothing ever starts a handler from a record, so a task cannot run twice. A driver that finds
//! its record ended or gone stops the handler.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::store::{Reader, TaskStore};
use super::watch::Watch;
use crate::call::task::{TaskChannel, TaskDriver};
use crate::call::{Exchange, Stoppable};
use crate::error::Error;
use crate::wire::task;

/// Is counted among the store's drivers for as long as it lives.
struct Driver {
    store: Arc<TaskStore>,
    exchange: Arc<Exchange>,
    channel: Arc<TaskChannel>,
}

pub(super) fn new(store: Arc<TaskStore>, scopes: Vec<String>) -> TaskDriver {
    Box::new(move |exchange, channel| {
        store.drivers.enter();
        let driver = Driver { store, exchange, channel };
        Box::pin(async move { driver.run(scopes).await }.in_current_span())
    })
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.store.drivers.leave();
    }
}

impl Driver {
    async fn run(&self, scopes: Vec<String>) {
        let Self { store, exchange, channel } = self;
        let expiry = Instant::now() + store.settings.lifetime;
        let task = match store.create(&exchange.origin, scopes).await {
            Ok(record) => record.task,
            Err(refusal) => return channel.decide(Err(refusal)),
        };
        let id = &task.task_id;
        let _lease = store.backend.hold(id, store.settings.lease);
        let watch = store.watchers.watch(vec![id.clone()], true);
        let _in_flight = exchange.host().in_flight().add_task(id, exchange.clone());
        // If the request has ended, nobody learns the id, and the record is left to expire.
        if !exchange.detach(channel.clone(), task::created(&task)) {
            return channel.decide(Err(Error::cancelled()));
        }
        channel.decide(Ok(()));
        let _ = timeout_at(expiry, self.follow(id, &watch)).await;
        // Nothing that the handler does from here on could be recorded.
        exchange.abandon();
    }

    /// Returns when the record has ended or is gone. While the store is down the handler goes on,
    /// and its outcome waits.
    async fn follow(&self, id: &str, watch: &Watch) {
        let settings = &self.store.settings;
        let mut pause = settings.tick();
        loop {
            tokio::select! {
                biased;
                () = self.channel.changed.notified() => {}
                _ = watch.written() => {}
                () = sleep(pause) => {}
            }
            pause = match self.look(id).await {
                Ok(true) => return,
                Ok(false) => settings.tick(),
                Err(_) => settings.tick().min(settings.poll_interval),
            };
        }
    }

    /// Says whether the task is over.
    async fn look(&self, id: &str) -> Result<bool, Error> {
        let store = &self.store;
        let record = store.revise(id, Reader::Driver, |r| r.follow(&mut self.channel.notes.lock()));
        Ok(record.await?.is_none_or(|record| record.task.status.is_final()))
    }
}
