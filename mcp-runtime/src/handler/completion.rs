//! Suggestions for an argument that a person is typing.

use std::ops::Deref;

use serde_json::Value;

use crate::call::{Context, Work};
use crate::json::{self, Object};
use crate::schema::Input;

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

    #[allow(dead_code, reason = "only a gateway passes them on")]
    pub(crate) fn arguments(&self) -> &Object {
        &self.arguments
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

/// Whether the schema of any argument lists its values.
pub(super) fn has_choices(input: &Input) -> bool {
    input.arguments.iter().any(|(_, schema)| choices(schema).next().is_some())
}

/// The listed values of an argument that begin with what was typed.
pub(super) fn matching_choices(input: &Input, argument: &str, typed: &str) -> Vec<String> {
    let typed = typed.to_lowercase();
    (input.arguments.iter().filter(|(name, _)| name == argument))
        .flat_map(|(_, schema)| choices(schema))
        .filter(|choice| choice.to_lowercase().starts_with(&typed))
        .map(str::to_owned)
        .collect()
}

fn choices(schema: &Value) -> impl Iterator<Item = &str> {
    json::items(schema.get("enum")).iter().filter_map(Value::as_str)
}
