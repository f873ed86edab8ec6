//! `tasks/get`, `tasks/update` and `tasks/cancel`.

use std::sync::Arc;

use serde_json::Value;

use super::record::Record;
use super::store::{Reader, TaskStore, unknown};
use crate::error::Error;
use crate::json::Object;
use crate::jsonrpc::Params;
use crate::server::plan::Plan;
use crate::wire::task::{self, Status};
use crate::wire::{Method, Reply, RequestMeta, TaskAction};

pub(super) fn plan(
    store: &Arc<TaskStore>,
    action: TaskAction,
    params: &mut Params<'_>,
    meta: &RequestMeta,
) -> Result<Plan, Error> {
    let method = Method::Task(action).name();
    task::require(meta, method)?;
    let (store, id) = (store.clone(), params.text("taskId")?.to_owned());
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
    Ok(Plan::work(method, move |ctx| async move {
        let record = store.revise(&id, Reader::Client(&ctx.exchange), change).await?;
        let task = record.ok_or_else(|| unknown(&id))?.task;
        Ok(if action == TaskAction::Get { Reply::other("complete", &task) } else { Reply::Empty })
    }))
}
