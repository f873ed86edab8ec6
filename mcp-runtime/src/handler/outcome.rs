//! What a handler answered.

use std::fmt;

use crate::model::{CacheHint, Message, ResourceContents, ToolOutput};
use crate::wire::Reply;

/// The answer of a tool, prompt or resource, as [`Server::around`](crate::Server::around) sees it.
///
/// A wrapper makes one of its own from a [`ToolOutput`], from a prompt's `Vec<Message>`, or from a
/// `Vec<ResourceContents>`.
pub struct Outcome(pub(crate) Answered);

pub(crate) struct Answered {
    pub reply: Reply,
    /// No Rust type guarantees that it fits the tool's output schema.
    pub is_hand_made: bool,
}

impl Outcome {
    pub(crate) fn of(reply: Reply) -> Self {
        Self(Answered { reply, is_hand_made: false })
    }

    /// Whether it is a tool's result with `isError` set.
    pub fn is_error(&self) -> bool {
        self.tool_output().is_some_and(ToolOutput::is_error)
    }

    /// The result, if a tool was called.
    pub fn tool_output(&self) -> Option<&ToolOutput> {
        match &self.0.reply {
            Reply::Tool(output) => Some(output),
            _ => None,
        }
    }

    /// The messages, if a prompt was got.
    pub fn messages(&self) -> Option<&[Message]> {
        if let Reply::Prompt { messages, .. } = self.0.reply.without_meta() {
            Some(messages)
        } else {
            None
        }
    }

    /// The contents, if a resource was read.
    pub fn contents(&self) -> Option<&[ResourceContents]> {
        if let Reply::Contents(contents, _) = self.0.reply.without_meta() {
            Some(contents)
        } else {
            None
        }
    }
}

impl From<ToolOutput> for Outcome {
    fn from(output: ToolOutput) -> Self {
        Self(Answered { reply: Reply::Tool(output), is_hand_made: true })
    }
}

impl From<Vec<Message>> for Outcome {
    fn from(messages: Vec<Message>) -> Self {
        Self::of(Reply::Prompt { description: None, messages })
    }
}

impl From<Vec<ResourceContents>> for Outcome {
    fn from(contents: Vec<ResourceContents>) -> Self {
        Self::of(Reply::Contents(contents, CacheHint::default()))
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome").field("tool_output", &self.tool_output()).finish_non_exhaustive()
    }
}
