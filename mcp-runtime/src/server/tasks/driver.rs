//! Keeps the record of a task whose handler runs in this process, and the handler in step with it.
//!
//! Nothing ever starts a handler from a record, so a task cannot run twice. A driver that finds
//! its record ended or gone stops the handler.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::jobs::{is_watched, pointer, status};
use super::store::{Reader, TaskStore};
use super::watch::Watch;
use crate::call::task::job::JobState;
use crate::call::task::{TaskChannel, TaskDriver};
use crate::call::{Exchange, Stoppable};
use crate::error::Error;
use crate::handler::{Definition, TaskMode};
use crate::model::Level;
use crate::server::backend::Event;
use crate::wire::{Reply, task};

/// Keeps a job that floods its log from flooding the store.
const PAUSE_AFTER_A_JOBS_WRITE: Duration = Duration::from_millis(20);

/// Is counted among the store's drivers for as long as it lives.
struct Driver {
    store: Arc<TaskStore>,
    exchange: Arc<Exchange>,
    channel: Arc<TaskChannel>,
    job: Option<JobCall>,
}

/// What a job's driver knows of its call.
struct JobCall {
    start: Instant,
    /// The tool's, if it has the live view.
    title: Option<String>,
    /// A view needs a ticket, so it gets a status even from a client that takes tasks.
    is_watched: bool,
}

pub(super) fn new(store: Arc<TaskStore>, tool: &Definition, call: &Exchange) -> TaskDriver {
    let scopes = tool.scopes.clone();
    let job = (tool.task == Some(TaskMode::Job)).then(|| JobCall {
        start: Instant::now(),
        title: tool.app.is_live.then(|| tool.text("title").unwrap_or(&tool.name).into()),
        is_watched: is_watched(tool, call),
    });
    Box::new(move |exchange, channel| {
        store.drivers.enter();
        let driver = Driver { store, exchange, channel, job };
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
        let Self { store, exchange, channel, job } = self;
        let job = job.as_ref().map(|call| {
            let mut notes = channel.notes.lock();
            let job = notes.job.get_or_insert_with(|| JobState::running_for(call.start.elapsed()));
            job.title.clone_from(&call.title);
            job.clone()
        });
        let task = match store.create(exchange, scopes, job).await {
            Ok(record) => record.task,
            Err(refusal) => return channel.decide(Err(refusal)),
        };
        let (id, expiry) = (&task.task_id, Instant::now() + store.settings.lifetime);
        let _lease = store.backend.hold(id, store.settings.lease);
        let watch = store.watchers.watch(vec![id.clone()], true);
        let _in_flight = exchange.host().in_flight().add_task(id, exchange.clone());
        if let Some(key) = channel.join_key.get() {
            pointer::write(store, &exchange.origin, key, id).await;
        }
        if !self.detach(&task) {
            channel.decide(Err(Error::cancelled()));
            // Nobody has been told the id, but a pointer may lead to it.
            let _ = store.cancel(id, Reader::Driver).await;
            return;
        }
        channel.decide(Ok(id.clone()));
        if timeout_at(expiry, self.follow(id, &watch)).await.is_err() {
            // An expiry is no write, so nothing else would wake those who wait.
            store.backend.publish(Event::Task(id.clone()));
        }
        // Nothing that the handler does from here on could be recorded.
        exchange.abandon();
    }

    /// Answers the request. Returns `false` if it has ended meanwhile.
    fn detach(&self, task: &task::Task) -> bool {
        let Self { exchange, channel, .. } = self;
        if self.job.is_some() {
            let wanted = exchange.log_threshold().unwrap_or(Level::Info);
            exchange.keep_logs(Some(wanted.min(Level::Info)));
        }
        channel.wanted.raise();
        let wants_status = self.job.as_ref().is_some_and(|call| call.is_watched)
            || !task::is_wanted_for_jobs(&exchange.meta);
        // The call itself has sent these.
        let logs_seen = channel.notes.lock().job.as_ref().map_or(0, |job| job.log_count);
        exchange.detach(channel.clone(), || match &channel.notes.lock().job {
            Some(job) if wants_status => {
                Ok(Reply::Tool(status::running(&task.task_id, job, logs_seen)?))
            }
            _ => Ok(task::created(task)),
        })
    }

    /// Returns when the record has ended or is gone. While the store is down the handler goes on,
    /// and its outcome waits.
    async fn follow(&self, id: &str, watch: &Watch) {
        let (store, is_job) = (&self.store, self.job.is_some());
        // Once the one client of a stream is gone, nobody could fetch the result.
        let mut ends_with_server = is_job && self.exchange.session.is_stream;
        loop {
            tokio::select! {
                biased;
                () = store.closing.raised(), if ends_with_server => {
                    ends_with_server = false;
                    self.exchange.clone().shut_down().await;
                }
                () = self.channel.changed.notified() => {}
                _ = watch.written() => {}
                () = store.next_look(store.settings.tick()) => {}
            }
            match self.look(id).await {
                Ok(true) => return,
                Ok(false) if is_job => sleep(PAUSE_AFTER_A_JOBS_WRITE).await,
                Ok(false) => {}
                Err(_) => {
                    sleep(store.settings.tick().min(store.settings.poll_interval)).await;
                    self.channel.changed.notify_one();
                }
            }
        }
    }

    /// Says whether the task is over.
    async fn look(&self, id: &str) -> Result<bool, Error> {
        let store = &self.store;
        let record = store.revise(id, Reader::Driver, |r| r.follow(&mut self.channel.notes.lock()));
        Ok(record.await?.is_none_or(|record| record.task.status.is_final()))
    }
}
