//! The client's side of each revision: what it sends, and how it reads what a server sends.

mod description;
mod embedded;
pub(crate) mod job;
pub(crate) mod legacy_task;
mod notification;
mod requests;
mod results;
#[cfg(feature = "tasks")]
pub(crate) mod task;

pub(crate) use description::ServerDescription;
pub(crate) use embedded::{embedded_messages, may_be_response};
pub(crate) use notification::{ServerNotification, take_log_token};
pub(crate) use requests::{
    CompletionTarget, ask_for_log_token, ask_for_progress, called_tool, cancellation_params,
    completion_params, cursor_params, declaration, default_capabilities, encode_request,
    initialize_params, level_params, remove_tasks, response, set_input, uri_params,
};
#[allow(unused_imports, reason = "only a gateway uses them all")]
pub(crate) use results::{
    InputRequest, InputRequests, ListPage, ServerResult, cache_hint, read_completion,
    read_contents, read_other, read_prompt, read_tool_output, read_whole_tool_output,
};
