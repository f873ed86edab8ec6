//! The tasks of 2025-11-25, which a client asks for call by call.

use std::time::Duration;

use serde_json::{Value, json};

use super::job;
use crate::json::{self, Object};
use crate::model::{Kind, ToolInfo};
use crate::wire::job::CANCEL;
use crate::wire::{Method, TaskAction, key};

/// It is answered when the task ends, with what the call would have given.
pub(crate) const RESULT: &str = "tasks/result";

pub(crate) fn is_required_by(tool: &ToolInfo) -> bool {
    tool.get("execution").is_some_and(|execution| execution["taskSupport"] == "required")
}

pub(crate) fn ask_for_task(params: &mut Object) {
    params.insert("task".into(), Object::new().into());
}

pub(crate) fn read_id(result: &Value) -> Option<&str> {
    result["task"]["taskId"].as_str().filter(|_| result.get("content").is_none())
}

pub(crate) fn poll_interval(task: &Value) -> Duration {
    Duration::from_millis(
        (task["pollInterval"].as_f64().unwrap_or(1000.0) as u64).clamp(10, 30_000),
    )
}

pub(crate) fn params(id: &str) -> Object {
    json::object(json!({ "taskId": id }))
}

/// The token under which the task goes on reporting progress.
pub(crate) fn progress_token(params: &Object) -> Option<u64> {
    params.get("_meta")?[key::PROGRESS_TOKEN].as_u64()
}

/// The request that stops whatever a tool's result says is still running: a task of either era, or a
/// job that is this call's own.
pub(crate) fn cancellation_of(result: &Value) -> Option<(Method, Object)> {
    let modern = result["taskId"].as_str().filter(|_| result["resultType"] == "task");
    if let Some(id) = modern.or_else(|| read_id(result)) {
        return Some((Method::Task(TaskAction::Cancel), params(id)));
    }
    let ticket = job::read_ticket(result).filter(|_| !job::is_joined(result))?;
    Some((Method::Invoke(Kind::Tool), job::params(CANCEL, ticket, None)))
}
