//! `tasks/get`, `tasks/update` and `tasks/cancel`.

use std::sync::Arc;

use serde_json::Value;

use super::Tasks;
use super::record::Record;
use super::store::{Reader, unknown};
use crate::call::Work;
use crate::json::Object;
use crate::jsonrpc::Params;
use crate::server::dispatch::Plan;
use crate::wire::task::{self, Status};
use crate::wire::{Method, Reply, RequestMeta, TaskAction};
use crate::{Context, Error};

impl Tasks {
    pub(in crate::server) fn plan(
        self: &Arc<Self>,
        action: TaskAction,
        params: &mut Params<'_>,
        meta: &RequestMeta,
    ) -> Result<Plan, Error> {
        let method = Method::Task(action).name();
        task::require(meta, method)?;
        let (tasks, id) = (self.clone(), params.text("taskId")?.to_owned());
        let answers = match (action, params.take("inputResponses")) {
            (TaskAction::Update, Some(Value::Object(answers))) => answers,
            (TaskAction::Update, _) => {
                return Err(Error::invalid_params("`inputResponses` must be an object"));
            }
            _ => Object::new(),
        };
        let change = move |record: &mut Record| match action {
            TaskAction::Get => false,
            TaskAction::Update => record.answer(&answers),
            TaskAction::Cancel => {
                record.end(Status::Cancelled);
                true
            }
        };
        let start = move |ctx: Context| -> Work<Reply> {
            Box::pin(async move {
                let record =
                    tasks.revise(&id, Reader::Client(&ctx.exchange.origin), change).await?;
                let task = record.ok_or_else(|| unknown(&id))?.task;
                Ok(if action == TaskAction::Get {
                    Reply::Task(Box::new(task))
                } else {
                    Reply::Empty
                })
            })
        };
        Ok(Plan::Work(method.into(), Box::new(start)))
    }
}
