//! Prompts, and how to build one while the program runs.

use serde_json::Value;

use super::{Definition, Outcome, Run};
use crate::call::Context;
use crate::model::{Kind, Message};
use crate::schema::Input;

/// A prompt that a server can offer. [`prompts!`](crate::prompts) makes these from functions.
#[derive(Debug)]
pub struct Prompt(pub(crate) Box<Definition>);

impl Prompt {
    /// A prompt from the JSON Schema of its arguments and a closure. Clients send every argument as
    /// a string; one whose schema has another type is read as that.
    ///
    /// ```
    /// use mcp::{Message, Prompt};
    ///
    /// let schema = serde_json::json!({"type": "object", "properties": {"topic": {"type": "string"}}});
    /// let explain = Prompt::new("explain", "Explain a topic.", schema, async |arguments, _| {
    ///     Ok([Message::user(format!("Explain {}.", arguments["topic"]))])
    /// });
    /// let server = mcp::Server::new("tutor", "1.0.0").prompts([explain]);
    /// ```
    #[track_caller]
    pub fn new<F, Fut, T>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        handler: F,
    ) -> Self
    where
        F: Fn(Value, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<T>> + Send + 'static,
        T: Into<Vec<Message>>,
    {
        let run: Run = Box::new(move |arguments| {
            let work = handler(arguments.take_all(), arguments.ctx.clone());
            Some(Box::pin(async move { Ok(Outcome::from(work.await?.into())) }))
        });
        let mut definition = Definition::made_by("Prompt::new", Kind::Prompt, &name.into(), run);
        definition.set("description", description.into().into());
        definition.set_input(Input::supplied(schema));
        Self(Box::new(definition))
    }
}
