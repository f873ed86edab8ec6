//! What a program can do with tasks: start one without waiting, resume it and cancel it.

use std::sync::Arc;

use serde_json::Value;

use super::builder::ClientBuilder;
use super::handle::Client;
use super::request::{Draft, Request, Resolving, invoke};
use super::task_polling;
use super::tracker::RequestTracker;
use crate::error::Error;
use crate::json::Object;
use crate::model::ToolOutput;
use crate::wire::client::read_tool_output;
use crate::wire::client::task::CreatedTask;
use crate::wire::{Method, TaskAction};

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
        self.config.remove_tasks();
        self
    }
}

impl Request<ToolOutput> {
    /// Starts the call, and does not wait for it if the server turns it into a task.
    pub fn detach(mut self) -> Request<Started> {
        self.draft.procedure = invoke;
        let read = |result: Value| match CreatedTask::read(&result)? {
            Some(task) => Ok(Started::Task(task.id)),
            None => read_tool_output(result).map(Started::Finished),
        };
        Request { draft: self.draft, read }
    }
}

impl Client {
    /// Follows a task to its result, and answers its questions. The task may have been started on
    /// another connection, by the same caller. Dropping this request leaves the task running.
    pub fn resume(&self, task_id: impl Into<String>) -> Request<ToolOutput> {
        let method = Method::Task(TaskAction::Get);
        let draft = Draft::of(self, method, task_id.into(), Ok(Object::new()), resume);
        Request { draft, read: read_tool_output }
    }

    /// Asks the server to stop a task.
    pub async fn cancel_task(&self, task_id: &str) -> Result<(), Error> {
        task_polling::cancel(self, task_id).await
    }
}

fn resume<'a>(client: &'a Client, tracker: &'a Arc<RequestTracker>, _: Object) -> Resolving<'a> {
    Box::pin(task_polling::resume(client, tracker, tracker.subject.as_deref().unwrap_or_default()))
}
