//! The client's side of each revision: what it adds to requests, and how it reads results.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Change, key};
use crate::error::{Error, code};
use crate::json::{self, Object};
use crate::model::Kind;
use crate::{
    CacheHint, Content, Implementation, Level, Message, PromptOutput, ResourceContents, Revision,
    Role, ToolOutput,
};

/// What a server has said of itself.
#[derive(Clone, Debug)]
pub(crate) struct Agreement {
    pub revision: Revision,
    pub info: Option<Implementation>,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl Agreement {
    fn read(revision: Revision, info: &Value, result: &Value) -> Self {
        Self {
            revision,
            info: info.as_object().cloned().map(Implementation),
            capabilities: json::object(result["capabilities"].clone()),
            instructions: result["instructions"].as_str().map(str::to_owned),
        }
    }

    pub fn from_initialize(result: &Value) -> Result<Self, Error> {
        let date = result["protocolVersion"].as_str().unwrap_or_default();
        let revision = date.parse().ok().filter(|revision: &Revision| revision.has_sessions());
        let revision = revision.ok_or_else(|| no_common_revision(&result["protocolVersion"]))?;
        Ok(Self::read(revision, &result["serverInfo"], result))
    }

    /// Reads the outcome of `server/discover`. `None` means that the server is a legacy one.
    pub fn from_probe(outcome: Result<Value, Error>) -> Result<Option<Self>, Error> {
        let offered = match &outcome {
            Ok(result) => result.get("supportedVersions"),
            Err(error) if error.code() == Some(code::UNSUPPORTED_REVISION) => {
                error.data().and_then(|d| d.get("supported"))
            }
            Err(error)
                if matches!(
                    error.code(),
                    Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY)
                ) =>
            {
                return Err(error.clone());
            }
            Err(_) => None,
        };
        let Some(offered) = offered else { return Ok(None) };
        let best = json::items(Some(offered))
            .iter()
            .filter_map(|date| date.as_str()?.parse::<Revision>().ok())
            .max();
        match (best.ok_or_else(|| no_common_revision(offered))?, outcome) {
            (revision, _) if revision.has_sessions() => Ok(None),
            (revision, outcome) => outcome.map(|result| {
                let info = result["_meta"].get(key::SERVER_INFO).unwrap_or(&result["serverInfo"]);
                Some(Self::read(revision, info, &result))
            }),
        }
    }

    /// A server may refuse a revision and yet name it as one that it speaks, as during an upgrade.
    pub fn invites_retry(error: &Error) -> bool {
        let supported = json::items(error.data().and_then(|data| data.get("supported")));
        error.code() == Some(code::UNSUPPORTED_REVISION)
            && supported.iter().any(|date| date == Revision::NEWEST.as_str())
    }

    pub fn declares(&self, capability: &str, flag: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|settings| settings[flag] == true)
    }
}

fn no_common_revision(offered: &Value) -> Error {
    let offered = offered.to_string();
    let message = format!(
        "the server speaks {}, and this client {:?}",
        json::excerpt(&offered),
        Revision::newest_first()
    );
    Error::local(crate::ErrorKind::Unsupported, message)
}

/// The capabilities in a revision's form.
fn capabilities_in(revision: Revision, mut capabilities: Object) -> Object {
    if revision.has_sessions() {
        capabilities.remove("extensions");
    }
    if revision < Revision::V2025_06_18 {
        capabilities.remove("elicitation");
    } else if let Some(modes) =
        capabilities.get_mut("elicitation").filter(|_| revision < Revision::V2025_11_25)
    {
        *modes = json!({});
    }
    capabilities
}

pub(crate) fn initialize_params(
    revision: Revision,
    info: &Implementation,
    capabilities: &Object,
) -> Object {
    let capabilities = capabilities_in(revision, capabilities.clone());
    json::object(
        json!({ "protocolVersion": revision.as_str(), "capabilities": capabilities, "clientInfo": info }),
    )
}

/// Adds what a modern request must say about its client.
pub(crate) fn declare(
    params: &mut Object,
    revision: Revision,
    info: &Implementation,
    capabilities: &Object,
    level: Option<Level>,
) {
    if !revision.has_sessions() {
        let meta = json::object_at(params, "_meta");
        meta.insert(key::REVISION.into(), revision.as_str().into());
        meta.insert(key::CLIENT_INFO.into(), json!(info));
        meta.insert(key::CAPABILITIES.into(), capabilities.clone().into());
        meta.extend(level.map(|level| (key::LOG_LEVEL.into(), level.as_str().into())));
    }
}

pub(crate) fn completion_params(
    revision: Revision,
    target: Value,
    name: &str,
    typed: &str,
    others: Object,
) -> Value {
    let mut params = json!({ "ref": target, "argument": { "name": name, "value": typed } });
    if !others.is_empty() && revision >= Revision::V2025_06_18 {
        params["context"] = json!({ "arguments": others });
    }
    params
}

pub(crate) fn response(
    id: &crate::RequestId,
    revision: Revision,
    outcome: Result<Value, Error>,
) -> Vec<u8> {
    let mut out = Vec::new();
    match outcome {
        Ok(result) => {
            json::write(&mut out, &json!({ "jsonrpc": "2.0", "id": id, "result": result }))
        }
        Err(error) => drop(super::write_error(&mut out, Some(revision), Some(id), &error)),
    }
    out
}

pub(crate) enum Round {
    Complete(Value),
    /// The server wants these questions answered, and the request again with this state.
    Questions(Object, Option<Value>),
}

impl Round {
    #[cfg_attr(not(feature = "tasks"), expect(unused_variables, reason = "no result is a task"))]
    pub fn read(mut result: Value, may_be_task: bool) -> Result<Self, Error> {
        if !result.is_object() {
            return Err(Error::protocol("the server's result is no object"));
        }
        match result["resultType"].take() {
            Value::Null => Ok(Self::Complete(result)),
            kind if kind == "complete" => Ok(Self::Complete(result)),
            #[cfg(feature = "tasks")]
            kind if kind == "task" && may_be_task => {
                result["resultType"] = kind;
                Ok(Self::Complete(result))
            }
            kind if kind == "input_required" => {
                let state = Some(result["requestState"].take()).filter(Value::is_string);
                let questions = result["inputRequests"].take();
                if state.is_none() && !questions.is_object() {
                    return Err(Error::protocol("the server wants input, but does not say which"));
                }
                Ok(Self::Questions(json::object(questions), state))
            }
            other => Err(Error::protocol(format!(
                "the result has the unknown type {}",
                json::excerpt(&other.to_string())
            ))),
        }
    }
}

/// What a client declares unless it is told otherwise.
pub(crate) fn default_capabilities() -> Object {
    #[cfg(feature = "tasks")]
    return json::object(json!({ "extensions": { super::task::EXTENSION: {} } }));
    #[cfg(not(feature = "tasks"))]
    Object::new()
}

/// A task, as `tasks/get` shows it.
#[cfg(feature = "tasks")]
pub(crate) enum Polled {
    /// With the questions that it waits on, if any.
    Running(Object),
    Ended(Result<Value, Error>),
}

#[cfg(feature = "tasks")]
impl Polled {
    /// The task's id, if this result of a call says that it has become one.
    pub fn created(result: &Value) -> Option<Result<String, Error>> {
        let id = || result["taskId"].as_str().ok_or_else(|| Error::protocol("the task has no id"));
        (result["resultType"] == "task").then(|| id().map(str::to_owned))
    }

    pub fn interval(task: &Value) -> Duration {
        let millis = task["pollIntervalMs"].as_f64().unwrap_or(1000.0) as u64;
        Duration::from_millis(millis.clamp(10, 30_000))
    }

    pub fn read(mut task: Value) -> Result<Self, Error> {
        Ok(match task["status"].take().as_str() {
            Some("working") => Self::Running(Object::new()),
            Some("input_required") => Self::Running(json::object(task["inputRequests"].take())),
            Some("completed") if task["result"].is_object() => {
                Self::Ended(Ok(task["result"].take()))
            }
            Some("failed") => Self::Ended(Err(Error::received(task["error"].take()))),
            Some("cancelled") => Self::Ended(Err(Error::local(
                crate::ErrorKind::Cancelled,
                "the task was cancelled",
            ))),
            _ => {
                return Err(Error::protocol("the task has an unknown status, or lacks its result"));
            }
        })
    }
}

/// An absent or negative `ttlMs` means stale at once.
pub(crate) fn cache_hint(result: &Value) -> CacheHint {
    let millis = result["ttlMs"].as_f64().unwrap_or(0.0) as u64;
    CacheHint { ttl: Duration::from_millis(millis), public: result["cacheScope"] == "public" }
}

pub(crate) fn read_change(method: &str, params: &Value) -> Option<Change> {
    let resource = params["uri"].as_str().map(|uri| Change::Resource(uri.into()));
    Kind::ALL.into_iter().map(Change::List).chain(resource).find(|change| change.method() == method)
}

/// The objects of a list. An item that is none does not sink the rest.
pub(crate) fn objects(result: &mut Value, member: &str) -> Result<Vec<Object>, Error> {
    let Value::Array(items) = result[member].take() else {
        return Err(Error::protocol(format!("the server's result has no list `{member}`")));
    };
    Ok(items.into_iter().filter(Value::is_object).map(json::object).collect())
}

pub(crate) fn read_tool_output(mut result: Value) -> Result<ToolOutput, Error> {
    let structured = result.get("structuredContent").map(Value::to_string);
    let blocks = objects(&mut result, "content")
        .or_else(|error| structured.as_ref().map(|_| Vec::new()).ok_or(error))?;
    let mut meta = json::object(result["_meta"].take());
    meta.remove(key::SERVER_INFO);
    let content = blocks.into_iter().map(Content::from_object).collect();
    Ok(ToolOutput {
        content,
        structured,
        is_error: result["isError"] == true,
        meta,
        unknown: Object::new(),
    })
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
