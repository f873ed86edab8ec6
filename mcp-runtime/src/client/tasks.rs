//! Following a call that the server has turned into a task.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::request::Draft;
use super::round::PARTING_TIME;
use super::watch::Watch;
use super::{Client, ClientBuilder, Progress, Request};
use crate::call::race;
use crate::json::Object;
use crate::wire::client::{Polled, read_tool_output};
use crate::wire::{Method, TaskAction, notifications};
use crate::{Error, ErrorKind, ToolOutput};

/// A server may keep a question in the task for a while after it was answered.
const MOST_REMEMBERED_ANSWERS: usize = 10_000;

/// What [`Request::detach`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Started {
    /// The call runs on as a task. Give this id to [`Client::resume`] or [`Client::cancel_task`].
    Task(String),
    /// The server answered it as an ordinary call.
    Finished(ToolOutput),
}

impl ClientBuilder {
    /// Does not declare the tasks extension, so that every call is an ordinary one.
    pub fn without_tasks(mut self) -> Self {
        self.capabilities.remove("extensions");
        self
    }
}

impl Request<ToolOutput> {
    /// Starts the call, and does not wait for it if the server turns it into a task.
    pub fn detach(mut self) -> Request<Started> {
        self.draft.follows_task = false;
        let read = |result: Value| match Polled::created(&result) {
            Some(id) => id.map(Started::Task),
            None => read_tool_output(result).map(Started::Finished),
        };
        Request { draft: self.draft, read }
    }
}

impl Client {
    /// Follows a task to its result, and answers its questions. The task may have been started on
    /// another connection, by the same caller. Dropping this request leaves the task running.
    pub fn resume(&self, task_id: impl Into<String>) -> Request<ToolOutput> {
        Request { draft: Draft::resuming(self, task_id.into()), read: read_tool_output }
    }

    /// Asks the server to stop a task.
    pub async fn cancel_task(&self, task_id: &str) -> Result<(), Error> {
        self.task_request(TaskAction::Cancel, json!({ "taskId": task_id })).await.map(drop)
    }

    async fn poll_task(&self, id: &str) -> Result<Value, Error> {
        self.task_request(TaskAction::Get, json!({ "taskId": id })).await
    }

    async fn task_request(&self, action: TaskAction, params: Value) -> Result<Value, Error> {
        self.request(Method::Task(action), params, None).await
    }

    /// The result of a call: the server's own answer, or that of the task which it names.
    pub(super) async fn through_task(
        &self,
        watch: &Arc<Watch>,
        result: Value,
    ) -> Result<Value, Error> {
        let Some(id) = Polled::created(&result).transpose()? else { return Ok(result) };
        let mut abandoned = CancelOnDrop { client: self, id: Some(id.clone()) };
        tokio::time::sleep(Polled::interval(&result)).await;
        let outcome = self.follow_task(watch, &id, true).await?;
        abandoned.id = None;
        outcome
    }

    /// The outer error means that the task was lost from sight, and may still be running.
    pub(super) async fn follow_task(
        &self,
        watch: &Arc<Watch>,
        id: &str,
        mut is_known: bool,
    ) -> Result<Result<Value, Error>, Error> {
        let (core, mut answered) = (self.core(), HashSet::new());
        let (mut interval, mut last_status, mut updates) =
            (Polled::interval(&Value::Null), None, 0);
        let mut failing_since = None;
        loop {
            let polled = async {
                let task = self.poll_task(id).await?;
                (interval, is_known, failing_since) = (Polled::interval(&task), true, None);
                // A task need not report, and the server has just said that it is alive.
                watch.state.lock().active = Instant::now();
                if let Some(status) =
                    task["statusMessage"].as_str().filter(|s| last_status.as_deref() != Some(*s))
                {
                    (last_status, updates) = (Some(status.to_owned()), updates + 1);
                    let told = core.inbox.advance(
                        watch,
                        Progress::of_task(updates, status),
                        status.len() + 1,
                    );
                    told.unwrap_or_else(|reason| {
                        core.inbox.drops.inbound(notifications::PROGRESS, reason)
                    });
                }
                Polled::read(task)
            };
            match polled.await {
                Ok(Polled::Ended(outcome)) => return Ok(outcome),
                Ok(Polled::Running(mut questions)) => {
                    questions.retain(|key, _| !answered.contains(key));
                    if !questions.is_empty() {
                        if answered.len() > MOST_REMEMBERED_ANSWERS {
                            answered.clear();
                        }
                        answered.extend(questions.keys().cloned());
                        let mut answers = Ok(Object::new());
                        let answering = async { answers = core.answer_all(watch, questions).await };
                        if let Some(outcome) = race(self.ending(id, interval), answering).await {
                            return Ok(outcome);
                        }
                        let answers = answers?;
                        let update = json!({ "taskId": id, "inputResponses": answers });
                        // An answer that arrives twice is ignored, so sending it again is safe.
                        while let Err(error) =
                            self.task_request(TaskAction::Update, update.clone()).await
                        {
                            self.outlast(error, interval, &mut failing_since).await?;
                        }
                    }
                    tokio::time::sleep(interval).await;
                }
                Err(error) if is_known => self.outlast(error, interval, &mut failing_since).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// The outcome of a task that ends while its question is still open.
    async fn ending(&self, id: &str, interval: Duration) -> Result<Value, Error> {
        loop {
            tokio::time::sleep(interval).await;
            match self.poll_task(id).await.and_then(Polled::read) {
                Ok(Polled::Ended(outcome)) => return outcome,
                Err(expired) if expired.kind() == ErrorKind::InvalidParams => return Err(expired),
                Ok(Polled::Running(_)) | Err(_) => {}
            }
        }
    }

    /// A task outlives a replica's restart or an outage of its store, so those are waited out, for
    /// the client's `idle_timeout` at most.
    async fn outlast(
        &self,
        error: Error,
        interval: Duration,
        failing_since: &mut Option<Instant>,
    ) -> Result<(), Error> {
        let inbox = &self.core().inbox;
        let may_pass = matches!(
            error.kind(),
            ErrorKind::Connection | ErrorKind::Internal | ErrorKind::TimedOut
        );
        let is_lasting =
            failing_since.is_some_and(|since| since.elapsed() > inbox.settings.idle_timeout);
        if !may_pass || is_lasting || inbox.ended.is_raised() {
            return Err(error);
        }
        if failing_since.is_none() {
            tracing::warn!("will keep asking about a task, after: {error}");
            *failing_since = Some(Instant::now());
        }
        tokio::time::sleep(interval).await;
        Ok(())
    }
}

/// Cancels a task whose id the program has never seen, and so could not pick up again.
struct CancelOnDrop<'a> {
    client: &'a Client,
    id: Option<String>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        let (client, core) = (self.client.clone(), self.client.core());
        let parting = core.parting.clone().try_read_owned();
        core.inbox.runtime.spawn(async move {
            let _ = tokio::time::timeout(PARTING_TIME, client.cancel_task(&id)).await;
            drop(parting);
        });
    }
}
