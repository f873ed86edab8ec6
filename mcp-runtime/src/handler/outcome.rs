//! What a handler answered, and what its definition adds to that.

use std::fmt;

use super::Definition;
use crate::model::{Kind, ToolOutput};
use crate::schema::{Output, list_problems};
use crate::wire::Reply;
use crate::{Error, json};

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

impl Definition {
    /// The answer to bad arguments. A model reads a tool's result, but never a protocol error.
    pub(crate) fn refusal(&self, text: String) -> anyhow::Result<Outcome> {
        match self.kind {
            Kind::Tool => Ok(Outcome(Reply::Tool(ToolOutput::error(text)))),
            Kind::Prompt | Kind::Resource => Err(Error::invalid_params(text).into()),
        }
    }

    /// Completes what the handler returned. `uri` is the one that a resource was read by.
    pub(crate) fn finish(&self, mut outcome: Outcome, uri: &str) -> Outcome {
        match &mut outcome.0 {
            Reply::Tool(result) => {
                if let Some(output) = self.output.as_ref().filter(|_| !result.is_error) {
                    *result = fit(std::mem::take(result), output);
                }
            }
            Reply::Prompt { description, .. } => {
                *description = self.listing.members.get("description").cloned();
            }
            Reply::Contents(contents, cache) => {
                *cache = self.cache;
                // A shared cache would hand it to callers who lack the scopes.
                cache.public &= self.scopes.is_empty();
                for part in contents {
                    if part.uri().is_empty() {
                        part.0.insert("uri".into(), uri.into());
                    }
                    if let Some(mime_type) = self.text("mimeType") {
                        part.0.entry("mimeType").or_insert_with(|| mime_type.into());
                    }
                }
            }
            _ => {}
        }
        outcome
    }
}

/// Gives a result the shape of its schema. A client would discard one that breaks it.
fn fit(mut result: ToolOutput, output: &Output) -> ToolOutput {
    let Some(checker) = &output.checker else {
        return match result.structured.take() {
            Some(json) => result.with_json(output.wrapped, json),
            None => result,
        };
    };
    let Some(Ok(mut value)) = result.structured.as_deref().map(json::parse) else {
        return ToolOutput::error(
            "The tool has an output schema, but returned no structured content",
        );
    };
    let findings = checker.check_exactly(&mut value);
    if findings.count == 0 {
        return result;
    }
    ToolOutput::error(list_problems("The tool's result does not fit its output schema", &findings))
}
