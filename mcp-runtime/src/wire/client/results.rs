//! The results that a server sends.

use std::time::Duration;

use serde_json::Value;

use super::job::take_warnings;
use crate::error::Error;
use crate::json::{self, Object};
use crate::model::{
    CacheHint, Content, Kind, Message, PromptOutput, ResourceContents, Role, ToolOutput,
};
use crate::wire::{List, Method, key};

/// A result, by its `resultType`.
pub(crate) enum ServerResult {
    /// An object. That of a tool call may name a task in place of the tool's output.
    Complete(Value),
    /// The server wants the request again, with responses to these and with this state.
    InputRequired { requests: InputRequests, state: Option<String> },
}

impl ServerResult {
    pub fn read(mut result: Value, method: Method) -> Result<Self, Error> {
        if !result.is_object() {
            return Err(Error::protocol("the server's result is no object"));
        }
        let may_be_task = cfg!(feature = "tasks") && method == Method::Invoke(Kind::Tool);
        match &result["resultType"] {
            Value::Null => Ok(Self::Complete(result)),
            kind if kind == "complete" || (kind == "task" && may_be_task) => {
                Ok(Self::Complete(result))
            }
            kind if kind == "input_required" => {
                let state = take_text(&mut result, "requestState");
                let requests = result["inputRequests"].take();
                if state.is_none() && !requests.is_object() {
                    return Err(Error::protocol("the server wants input, but does not say which"));
                }
                Ok(Self::InputRequired { requests: read_input_requests(requests), state })
            }
            _ if method == Method::Other => Ok(Self::Complete(result)),
            other => Err(Error::protocol(format!(
                "the result has the unknown type {}",
                json::excerpt(&other.to_string())
            ))),
        }
    }
}

/// A server's request for a form, a sample or the roots.
pub(crate) struct InputRequest {
    pub method: String,
    pub params: Value,
}

/// Each with the key under which its response goes.
pub(crate) type InputRequests = Vec<(String, InputRequest)>;

pub(super) fn read_input_requests(requests: Value) -> InputRequests {
    let read = |(key, mut request): (String, Value)| {
        let method = take_text(&mut request, "method").unwrap_or_default();
        let params = request.get_mut("params").map(Value::take).unwrap_or_default();
        (key, InputRequest { method, params })
    };
    json::object(requests).into_iter().map(read).collect()
}

pub(crate) struct ListPage {
    /// Only those that have a name, or whatever else identifies an item of this list.
    pub items: Vec<Object>,
    pub next_cursor: Option<String>,
}

impl ListPage {
    pub fn read(mut result: Value, list: List) -> Result<Self, Error> {
        let mut items = objects(&mut result, list.member())?;
        items.retain(|item| Self::identifier(item, list).is_some());
        Ok(Self { items, next_cursor: take_text(&mut result, "nextCursor") })
    }

    pub fn identifier(item: &Object, list: List) -> Option<&str> {
        let member = match list {
            List::Tools | List::Prompts => "name",
            List::Resources => "uri",
            List::Templates => "uriTemplate",
        };
        item.get(member)?.as_str()
    }
}

fn take_text(object: &mut Value, member: &str) -> Option<String> {
    if let Value::String(text) = object.get_mut(member)?.take() { Some(text) } else { None }
}

/// An absent or negative `ttlMs` means stale at once.
pub(crate) fn cache_hint(result: &Value) -> CacheHint {
    let millis = result["ttlMs"].as_f64().unwrap_or(0.0) as u64;
    CacheHint { ttl: Duration::from_millis(millis), public: result["cacheScope"] == "public" }
}

/// The objects of a list. An item that is none does not sink the rest.
fn objects(result: &mut Value, member: &str) -> Result<Vec<Object>, Error> {
    let Value::Array(items) = result[member].take() else {
        return Err(Error::protocol(format!("the server's result has no list `{member}`")));
    };
    Ok(items.into_iter().filter(Value::is_object).map(json::object).collect())
}

pub(crate) fn read_tool_output(mut result: Value) -> Result<ToolOutput, Error> {
    let warnings = take_warnings(&mut result);
    Ok(ToolOutput { warnings, ..read_whole_tool_output(result)? })
}

/// With its warnings left where a model reads them.
pub(crate) fn read_whole_tool_output(result: Value) -> Result<ToolOutput, Error> {
    let (mut output, mut blocks) = (ToolOutput::default(), None);
    for (name, value) in json::object(result) {
        match (&*name, value) {
            ("content", Value::Array(items)) => blocks = Some(items),
            ("content" | "resultType", _) => {}
            ("structuredContent", value) => {
                output.structured = Some(
                    json::unread::text_of(&value).map_or_else(|| value.to_string(), String::from),
                )
            }
            ("isError", value) => output.is_error = value == true,
            ("_meta", meta) => output.meta.extend(
                json::object(meta).into_iter().filter(|(name, _)| name != key::SERVER_INFO),
            ),
            (_, value) => drop(output.unknown.insert(name, value)),
        }
    }
    if blocks.is_none() && output.structured.is_none() {
        return Err(Error::protocol("the server's result has no list `content`"));
    }
    output.content.extend(
        blocks
            .into_iter()
            .flatten()
            .filter(Value::is_object)
            .map(json::object)
            .map(Content::from_object),
    );
    Ok(output)
}

/// A result without what only its revision adds, so that it is the same in both eras.
pub(crate) fn read_other(result: Value) -> Result<Value, Error> {
    let mut members = json::object(result);
    if let Some(Value::Object(meta)) = members.get_mut("_meta") {
        meta.remove(key::SERVER_INFO);
    }
    members.retain(|name, value| match name.as_str() {
        "_meta" => value.as_object().is_none_or(|meta| !meta.is_empty()),
        "resultType" => value != "complete",
        _ => true,
    });
    Ok(members.into())
}

pub(crate) fn read_completion(result: &Value) -> Vec<String> {
    let values = json::items(result["completion"].get("values"));
    values.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(crate) fn read_prompt(mut result: Value) -> Result<PromptOutput, Error> {
    let messages = objects(&mut result, "messages")?.into_iter().map(|mut message| Message {
        role: if message.get("role").is_some_and(|role| role == "assistant") {
            Role::Assistant
        } else {
            Role::User
        },
        content: Content::from_object(json::object(message.remove("content").into())),
    });
    Ok(PromptOutput {
        messages: messages.collect(),
        description: result["description"].as_str().map(str::to_owned),
    })
}

pub(crate) fn read_contents(mut result: Value) -> Result<Vec<ResourceContents>, Error> {
    Ok(objects(&mut result, "contents")?.into_iter().map(ResourceContents).collect())
}
