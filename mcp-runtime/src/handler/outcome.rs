//! What a handler answered.

use std::fmt;

use crate::model::ToolOutput;
use crate::wire::Reply;

/// The answer of a tool, prompt or resource, as [`Server::around`](crate::Server::around) sees it.
pub struct Outcome(pub(crate) Reply);

impl Outcome {
    /// Whether it is a tool's result with `isError` set.
    pub fn is_error(&self) -> bool {
        self.tool_output().is_some_and(ToolOutput::is_error)
    }

    /// The result, if a tool was called.
    pub fn tool_output(&self) -> Option<&ToolOutput> {
        match &self.0 {
            Reply::Tool(output) => Some(output),
            _ => None,
        }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome").field("tool_output", &self.tool_output()).finish_non_exhaustive()
    }
}
