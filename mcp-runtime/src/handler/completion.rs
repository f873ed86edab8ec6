//! Suggestions for an argument that a person is typing.

use std::future;
use std::ops::Deref;

use serde_json::Value;

use super::Definition;
use crate::call::{Context, Work};
use crate::json::{self, Object};
use crate::model::Kind;

pub(crate) type Completer = Box<dyn Fn(Completion) -> Work<Vec<String>> + Send + Sync>;

/// What a function named by `#[arg(complete = ..)]` is asked.
///
/// It derefs to the text typed so far, so a function that needs no more can take a `&str`.
///
/// ```
/// fn cities(typed: &mcp::Completion) -> Vec<String> {
///     let cities = match typed.argument("country") {
///         Some("Norway") => ["Bergen", "Oslo"],
///         _ => ["Lyon", "Paris"],
///     };
///     cities.into_iter().filter(|city| city.starts_with(&**typed)).map(String::from).collect()
/// }
///
/// /// Plan a trip.
/// #[mcp::prompt]
/// fn trip(country: &str, #[arg(complete = cities)] city: &str) -> String {
///     format!("Plan a weekend in {city}, {country}.")
/// }
/// ```
#[derive(Debug)]
pub struct Completion {
    value: String,
    arguments: Object,
    ctx: Context,
}

impl Completion {
    pub(crate) fn new(value: String, arguments: Object, ctx: Context) -> Self {
        Self { value, arguments, ctx }
    }

    /// Another argument, if the person has filled it in and the client sent it.
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.get(name)?.as_str()
    }

    /// The context of the request, which also leads to the server's state.
    pub fn context(&self) -> &Context {
        &self.ctx
    }
}

impl Deref for Completion {
    type Target = str;

    fn deref(&self) -> &str {
        &self.value
    }
}

impl Definition {
    /// Whether any argument has suggestions. The protocol has none for tools.
    pub(crate) fn completes(&self) -> bool {
        let mut arguments = self.input.iter().flat_map(|input| &input.arguments);
        self.kind != Kind::Tool
            && (!self.completers.is_empty()
                || arguments.any(|(_, schema)| choices(schema).next().is_some()))
    }

    pub(crate) fn complete(&self, argument: &str, completion: Completion) -> Work<Vec<String>> {
        if let Some((_, completer)) = self.completers.iter().find(|(name, _)| *name == argument) {
            return completer(completion);
        }
        let typed = completion.to_lowercase();
        let suggestions = (self.input.iter().flat_map(|input| &input.arguments))
            .filter(|(name, _)| name == argument)
            .flat_map(|(_, schema)| choices(schema))
            .filter(|choice| choice.to_lowercase().starts_with(&typed))
            .map(str::to_owned);
        Box::pin(future::ready(Ok(suggestions.collect())))
    }
}

fn choices(schema: &Value) -> impl Iterator<Item = &str> {
    json::items(schema.get("enum")).iter().filter_map(Value::as_str)
}
