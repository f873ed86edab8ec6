//! The messages that a client sends.

use serde_json::{Value, json};

use crate::error::Error;
use crate::json::{self, Object};
use crate::jsonrpc::RequestId;
use crate::model::{Implementation, Kind, Level, Revision};
use crate::wire::{Method, key, write_error};

/// What a client declares unless it is told otherwise.
pub(crate) fn default_capabilities() -> Object {
    json::object_of::<&str>([
        #[cfg(feature = "tasks")]
        ("extensions", json!({ crate::wire::task::EXTENSION: {}, crate::wire::job::META_KEY: {} })),
    ])
}

/// Takes out the extensions that [`default_capabilities`] declares, and keeps the program's own.
pub(crate) fn remove_tasks(capabilities: &mut Object) {
    let defaults = default_capabilities();
    let is_default =
        |name: &str| defaults.get("extensions").is_some_and(|all| all.get(name).is_some());
    let extensions = json::object_at(capabilities, "extensions");
    extensions.retain(|name, _| !is_default(name));
    if extensions.is_empty() {
        capabilities.remove("extensions");
    }
}

/// The capabilities in a revision's form.
fn capabilities_in(revision: Revision, mut capabilities: Object) -> Object {
    if revision.has_sessions() {
        remove_tasks(&mut capabilities);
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

/// Adds what a modern request must say about its client. Later `capabilities` replace earlier ones.
pub(crate) fn declare(
    params: &mut Object,
    revision: Revision,
    info: &Implementation,
    capabilities: [&Object; 2],
    level: Option<Level>,
) {
    if !revision.has_sessions() {
        let meta = json::object_at(params, "_meta");
        meta.insert(key::REVISION.into(), revision.as_str().into());
        meta.insert(key::CLIENT_INFO.into(), json!(info));
        let all = capabilities.into_iter().flatten();
        let all: Object = all.map(|(name, settings)| (name.clone(), settings.clone())).collect();
        meta.insert(key::CAPABILITIES.into(), all.into());
        meta.extend(level.map(|level| (key::LOG_LEVEL.into(), level.as_str().into())));
    }
}

pub(crate) fn ask_for_progress(params: &mut Object, token: u64) {
    json::object_at(params, "_meta").insert(key::PROGRESS_TOKEN.into(), token.into());
}

pub(crate) fn ask_for_log_token(params: &mut Object, token: u64) {
    json::object_at(params, "_meta").insert(key::LOG_TOKEN.into(), token.into());
}

/// Sets what a request carries when it is sent again after `input_required`.
pub(crate) fn set_input(params: &mut Object, state: Option<String>, responses: Option<Object>) {
    params.retain(|name, _| name != "inputResponses" && name != "requestState");
    params.extend(state.map(|state| ("requestState".into(), state.into())));
    params.extend(responses.map(|responses| ("inputResponses".into(), responses.into())));
}

/// The name of the tool, if the request calls one.
pub(crate) fn called_tool(method: Method, params: &Object) -> Option<&str> {
    params.get("name").filter(|_| method == Method::Invoke(Kind::Tool))?.as_str()
}

pub(crate) fn cancellation_params(id: u64) -> Object {
    json::object(json!({ "requestId": id }))
}

pub(crate) fn cursor_params(cursor: &str) -> Object {
    json::object(json!({ "cursor": cursor }))
}

pub(crate) fn level_params(level: Level) -> Object {
    json::object(json!({ "level": level.as_str() }))
}

pub(crate) fn uri_params(uri: &str) -> Object {
    json::object(json!({ "uri": uri }))
}

pub(crate) enum CompletionTarget<'a> {
    Prompt(&'a str),
    Template(&'a str),
}

pub(crate) fn completion_params(
    revision: Revision,
    target: CompletionTarget<'_>,
    name: &str,
    typed: &str,
    others: Object,
) -> Object {
    let target = match target {
        CompletionTarget::Prompt(name) => json!({ "type": "ref/prompt", "name": name }),
        CompletionTarget::Template(uri) => json!({ "type": "ref/resource", "uri": uri }),
    };
    let mut params = json!({ "ref": target, "argument": { "name": name, "value": typed } });
    if !others.is_empty() && revision >= Revision::V2025_06_18 {
        params["context"] = json!({ "arguments": others });
    }
    json::object(params)
}

pub(crate) fn response(
    id: &RequestId,
    revision: Revision,
    outcome: Result<Value, Error>,
) -> Vec<u8> {
    let mut out = Vec::new();
    match outcome {
        Ok(result) => {
            json::write(&mut out, &json!({ "jsonrpc": "2.0", "id": id, "result": result }))
        }
        Err(error) => drop(write_error(&mut out, Some(revision), Some(id), &error)),
    }
    out
}
