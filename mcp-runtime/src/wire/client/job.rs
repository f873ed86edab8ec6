//! The client's side of jobs: a status, the calls that follow it, and a result's warnings.

use serde_json::{Value, json};

use crate::error::{Error, ErrorKind};
use crate::json::{self, Object};
use crate::wire::job::{ARGUMENT, JOINED, META_KEY, WARNINGS_KEY, WARNINGS_MEMBER};

/// The ticket, if a tool's result only says that its job is still running.
pub(crate) fn read_ticket(result: &Value) -> Option<&str> {
    result["_meta"][META_KEY]["ticket"].as_str().filter(|_| result["isError"] != true)
}

/// Whether the status is that of a job which another call began.
pub(crate) fn is_joined(result: &Value) -> bool {
    result["_meta"][META_KEY][JOINED] == true
}

/// The params of a call of `wait_for_job` or `cancel_job`.
pub(crate) fn params(tool: &str, ticket: &str, meta: Option<Value>) -> Object {
    let mut params = json::object(json!({ "name": tool, "arguments": { ARGUMENT: ticket } }));
    params.extend(meta.map(|meta| ("_meta".into(), meta)));
    params
}

/// Whether a wait's error is about the wait alone. A job's own failure can have any code, so a
/// server that is busy or shutting down is known only by its words.
pub(crate) fn is_failure_in_transit(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Connection | ErrorKind::TimedOut => true,
        ErrorKind::Internal => {
            let message = error.to_string();
            message.starts_with("the server is ") && message.ends_with(" was not started")
        }
        _ => false,
    }
}

/// Takes out of a tool's result what the server added to show its warnings to a model.
pub(super) fn take_warnings(result: &mut Value) -> Vec<String> {
    let listed = json::items(result["_meta"].get(WARNINGS_KEY));
    let warnings: Vec<_> = listed.iter().filter_map(Value::as_str).map(str::to_owned).collect();
    if warnings.is_empty() {
        return warnings;
    }
    if let Some(structured) = result.get_mut("structuredContent") {
        let _ = json::unread::read(structured);
    }
    for (place, added) in [("_meta", WARNINGS_KEY), ("structuredContent", WARNINGS_MEMBER)] {
        if let Some(Value::Object(members)) = result.get_mut(place) {
            // Where serde_json keeps the order of members, `remove` would change it.
            members.retain(|name, _| name != added);
        }
    }
    if let Some(Value::Array(blocks)) = result.get_mut("content") {
        blocks.pop_if(|block| block["type"] == "text");
    }
    warnings
}
