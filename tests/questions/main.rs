//! Questions to the client, as a client of each era sees them on the wire.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/http.rs"]
mod web;

mod asking;
mod capabilities;
mod client;
mod forms;
mod over_http;
mod remembering;
mod state;
mod stopping;

use mcp::{Answer, Context, Server, Tool};
use serde_json::{Value, json};

const INVALID_PARAMS: i64 = -32602;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Name {
    name: String,
}

/// Asks for a name, with the key as the message.
async fn name(ctx: &Context, key: &str) -> mcp::Result<String> {
    Ok(match ctx.elicit::<Name>(key, key).await? {
        Answer::Accepted(form) => form.name,
        Answer::Declined => "declined".into(),
        _ => "cancelled".into(),
    })
}

fn accept(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

/// Answers every kind of question. The name that it gives is the message in capitals.
fn oblige(question: &Value) -> Value {
    let params = &question["params"];
    match question["method"].as_str().unwrap() {
        "roots/list" => json!({"roots": [{"uri": "file:///work", "name": "Work"}]}),
        "sampling/createMessage" => json!({
            "role": "assistant", "model": "small", "stopReason": "endTurn",
            "content": {"type": "text", "text": "Teal"},
        }),
        _ if params["mode"] == "url" => json!({"action": "accept"}),
        _ => accept(json!({"name": params["message"].as_str().unwrap().to_uppercase()})),
    }
}

/// A server whose one tool, `run`, is this function.
fn serving<F>(run: impl Fn(Context) -> F + Send + Sync + 'static) -> Server
where
    F: Future<Output = mcp::Result<String>> + Send + 'static,
{
    let tool = Tool::new("run", "Asks.", json!({"type": "object"}), move |_, ctx| run(ctx));
    Server::new("questions", "1.0.0").tools([tool])
}

/// A server that asks for two names, one after the other.
fn two_steps() -> Server {
    serving(|ctx| async move {
        Ok(format!("{} {}", name(&ctx, "first").await?, name(&ctx, "last").await?))
    })
}

/// The params of a first call of `run`.
fn run() -> Value {
    json!({"name": "run", "arguments": {}})
}
