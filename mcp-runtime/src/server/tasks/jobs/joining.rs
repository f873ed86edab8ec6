//! `job(join)`: a call that repeats a running one waits for that, since models retry instead of
//! waiting.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::state::Jobs;
use super::ticket::Ticket;
use super::{pointer, waiting};
use crate::call::input_requests::seal::digest;
use crate::call::task::TaskChannel;
use crate::call::{Context, Exchange, Work};
use crate::error::Error;
use crate::handler::{Definition, Outcome};
use crate::server::tasks::store::Reader;
use crate::wire::Reply;
use crate::wire::task::Status;

pub(super) fn start(tool: Arc<Definition>, arguments: Value, ctx: Context) -> Work<Outcome> {
    Box::pin(async move {
        let jobs = Jobs::of(&ctx)?;
        let deadline = Instant::now() + jobs.store.settings.job_window;
        let channel = ctx.attached::<TaskChannel>().ok_or_else(Error::cancelled)?;
        let key = key_of(&ctx.exchange, &arguments);
        let (entry, running) = Entry::claim(&jobs, &key, &ctx.exchange, &channel);
        // A call that has become a job itself, by waiting so long for a wrapper, stays one.
        if let Some(task_id) = find(&jobs, &key, running, &ctx.exchange).await
            && channel.take_driver().is_some()
        {
            channel.decide(Ok(task_id.clone()));
            let ticket = Ticket { task_id, logs_seen: 0 };
            let output = waiting::wait(&jobs.store, &ctx, ticket, deadline).await?;
            return Ok(Outcome(Reply::Tool(output)));
        }
        entry.take_over();
        channel.join_key.get_or_init(|| key.clone());
        Ok(tool.finish_handler(tool.start_handler(arguments, ctx.clone()).await?, ""))
    })
}

/// A request without a session has one of its own, so a caller who is unknown joins nobody.
fn key_of(call: &Exchange, arguments: &Value) -> String {
    let caller = match call.origin.principal() {
        "" => json!(call.session.id),
        principal => json!(principal),
    };
    BASE64_URL_SAFE_NO_PAD.encode(digest(&[&caller, &json!(*call.name), arguments]))
}

type Call = (Arc<Exchange>, Arc<TaskChannel>);

/// The id of the job to join. A call that is still within its window becomes a job now, because
/// only a record can give one result to two calls.
async fn find(jobs: &Jobs, key: &str, running: Option<Call>, own: &Exchange) -> Option<String> {
    let is_here = running.is_some();
    let id = match running {
        Some((exchange, channel)) => channel.start(&exchange).await.ok()?,
        None => pointer::read(&jobs.store, &own.origin, key).await?,
    };
    let record = jobs.store.revise(&id, Reader::Client(&own.origin), |_| false).await.ok()??;
    let status = record.task.status;
    (!status.is_final() || is_here && status == Status::Completed).then_some(id)
}

/// A call's place among those that can be joined, which it gives up when it is dropped.
struct Entry<'a> {
    jobs: &'a Jobs,
    key: &'a str,
    call: Call,
}

impl<'a> Entry<'a> {
    /// Takes the place, or gives the call that has it.
    fn claim(
        jobs: &'a Jobs,
        key: &'a str,
        exchange: &Arc<Exchange>,
        channel: &Arc<TaskChannel>,
    ) -> (Self, Option<Call>) {
        let call = (exchange.clone(), channel.clone());
        let holder = jobs.joinable.lock().entry(key.into()).or_insert_with(|| call.clone()).clone();
        (
            Self { jobs, key, call },
            Some(holder).filter(|(holder, _)| !Arc::ptr_eq(holder, exchange)),
        )
    }

    fn take_over(&self) {
        let _replaced = self.jobs.joinable.lock().insert(self.key.into(), self.call.clone());
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut joinable = self.jobs.joinable.lock();
        if joinable.get(self.key).is_some_and(|(holder, _)| Arc::ptr_eq(holder, &self.call.0)) {
            joinable.remove(self.key);
        }
    }
}
