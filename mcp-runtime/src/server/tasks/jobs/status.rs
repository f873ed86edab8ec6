//! What a model is told of a job.

use std::fmt::Write;

use serde_json::{Value, json};

use super::ticket;
use crate::call::pace::roughly;
use crate::call::task::job::JobState;
use crate::error::Error;
use crate::model::ToolOutput;
use crate::wire::job::{ARGUMENT, CANCEL, JOINED, META_KEY, WAIT};

/// No error, since a model would then start the work again. Some hosts show the model only the
/// text and others only the structure, so each has all of it.
pub(in crate::server::tasks) fn running(
    task_id: &str,
    job: &JobState,
    logs_seen: u64,
) -> Result<ToolOutput, Error> {
    running_with(task_id, job, logs_seen, "")
}

/// For a client that cannot put the job's question to a person.
pub(super) fn stuck(task_id: &str, job: &JobState, logs_seen: u64) -> Result<ToolOutput, Error> {
    let remark = format!(
        "\nIt waits for the answer to a question that could not be asked here. If that lasts, call {CANCEL}."
    );
    running_with(task_id, job, logs_seen, &remark)
}

fn running_with(
    task_id: &str,
    job: &JobState,
    logs_seen: u64,
    remark: &str,
) -> Result<ToolOutput, Error> {
    let ticket = ticket::issue(task_id, logs_seen)?;
    let mut text = format!("Still running after {}", roughly(job.age()));
    text.extend(job.standing().map(|standing| format!(": {standing}")));
    text.extend(job.time_left().map(|left| format!(", about {} left", roughly(left))));
    let _ =
        write!(text, ".{}{remark}\nDo not start it again. {}", warnings(job), how_to_wait(&ticket));
    Ok(status(text, &ticket))
}

/// For when the store is down, which a job outlasts.
pub(super) fn unreadable(task_id: &str, logs_seen: u64) -> Result<ToolOutput, Error> {
    let ticket = ticket::issue(task_id, logs_seen)?;
    let text = "The job's store is unavailable just now, and the job may still be running.";
    Ok(status(format!("{text}\nDo not start it again. {}", how_to_wait(&ticket)), &ticket))
}

fn status(text: String, ticket: &str) -> ToolOutput {
    let structure = json!({ "status": "running", ARGUMENT: ticket, "message": text });
    let output = ToolOutput::from(text).with_structured(&structure);
    output.with_meta(META_KEY, json!({ "ticket": ticket }))
}

/// Tells our client that another call began the job, so that it is not this one's to cancel.
pub(super) fn as_joined(mut output: ToolOutput) -> ToolOutput {
    if let Some(Value::Object(status)) = output.meta.get_mut(META_KEY) {
        status.insert(JOINED.into(), true.into());
    }
    output
}

pub(super) fn cannot_join() -> ToolOutput {
    ToolOutput::error(
        "The same call is still running, and cannot be joined because the server's store is full or unavailable. It was not started again. Try later.",
    )
}

pub(super) fn cannot_cancel() -> ToolOutput {
    ToolOutput::error(
        "The job's store is unavailable just now, so the job may still be running. Try again.",
    )
}

pub(super) fn schema() -> Value {
    json!({
        "type": "object",
        "description": format!("The work is still running. Give `{ARGUMENT}` to {WAIT}."),
        "properties": {
            "status": { "type": "string", "enum": ["running"] },
            ARGUMENT: { "type": "string" },
            "message": { "type": "string" },
        },
        "required": ["status", ARGUMENT, "message"],
    })
}

pub(super) fn cancelled(job: &JobState) -> String {
    let standing = job.standing().map(|standing| format!(" It had reached: {standing}."));
    let (standing, warnings) = (standing.unwrap_or_default(), warnings(job));
    format!(
        "Cancelled.{standing} A step that cannot be interrupted may yet complete, and what it had done has not been undone.{warnings}"
    )
}

pub(super) fn failed(cause: &str, job: &JobState) -> ToolOutput {
    ToolOutput::error(format!("The job failed: {cause}{}", warnings(job)))
}

/// The same for an invented, an expired and another caller's ticket, so that none can be told apart.
pub(super) fn unknown() -> ToolOutput {
    ToolOutput::error(
        "There is no such job. Copy the ticket exactly from the last status. If it is right, the job has expired or its server has restarted; check what was done before you start it again.",
    )
}

pub(super) fn how_to_wait(ticket: &str) -> String {
    format!("Call {WAIT} with {{\"{ARGUMENT}\": \"{ticket}\"}}.")
}

fn warnings(job: &JobState) -> String {
    match job.warnings.as_slice() {
        [] => String::new(),
        [only] => format!("\nWarnings so far: {only}"),
        all => format!("\nWarnings so far:\n- {}", all.join("\n- ")),
    }
}
