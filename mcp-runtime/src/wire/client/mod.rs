//! The client's side of each revision: what it sends, and how it reads what a server sends.

mod description;
pub(crate) mod job;
mod notification;
mod requests;
mod results;
#[cfg(feature = "tasks")]
pub(crate) mod task;

pub(crate) use description::ServerDescription;
pub(crate) use notification::ServerNotification;
pub(crate) use requests::{
    CompletionTarget, ask_for_progress, called_tool, cancellation_params, completion_params,
    cursor_params, declare, default_capabilities, initialize_params, level_params, response,
    set_input, uri_params,
};
pub(crate) use results::{
    InputRequest, InputRequests, ListPage, ServerResult, cache_hint, read_completion,
    read_contents, read_prompt, read_tool_output,
};
