//! The client that the official conformance suite drives; `tests/interop/run conformance` starts it.
//!
//! The suite passes its mock server's URL as the last argument, and the scenario in the
//! environment. The client is never told the revision: it finds that by itself.

use std::env;

use anyhow::Context;
use mcp::{Answer, Client, Elicitation, MemoryTokenStore, OAuth, Result, Root};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The calls that a scenario prescribes, and the client that it has registered.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    #[serde(rename = "toolCalls")]
    tool_calls: Vec<Call>,
    client_id: Option<String>,
    client_secret: Option<String>,
    issuer: Option<String>,
    private_key_pem: Option<String>,
    signing_algorithm: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
}

/// A value for each required member of an object's schema. Defaults are left to the library.
fn fill(schema: &Value) -> Value {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let member = |name: &str| {
        let value = match schema["properties"][name]["type"].as_str() {
            Some("integer" | "number") => json!(2),
            Some("boolean") => json!(true),
            _ => json!("sample"),
        };
        (name.to_owned(), value)
    };
    required.map(member).collect::<Map<_, _>>().into()
}

async fn accept(question: Elicitation) -> Result<Answer<Value>> {
    Ok(question.schema().map_or(Answer::Declined, |form| Answer::Accepted(fill(form))))
}

/// The suite's issuer asks nobody, and redirects at once.
async fn visit(page: String) -> Result<String> {
    let browser = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .build()?;
    let response = browser.get(page).send().await?;
    Ok(response.headers().get("location").context("the page redirects nowhere")?.to_str()?.into())
}

fn oauth(scenario: &str, script: &Script) -> OAuth {
    let person = OAuth::new()
        .authorize_with(visit)
        .client_metadata_url("https://conformance-test.local/client-metadata.json")
        .store(MemoryTokenStore::new());
    let oauth = match (&script.client_id, &script.client_secret, &script.private_key_pem) {
        (Some(id), _, Some(key)) => {
            OAuth::client_assertion(id, key, script.signing_algorithm.as_deref().unwrap_or("ES256"))
        }
        (Some(id), Some(secret), _) if scenario.contains("client-credentials") => {
            OAuth::client_credentials(id, secret)
        }
        (Some(id), Some(secret), _) => person.client_id(id).client_secret(secret),
        _ => person,
    };
    script.issuer.iter().fold(oauth, OAuth::issuer)
}

/// Uses every tool, resource and prompt that the server offers.
async fn use_everything(client: &Client) -> Result<()> {
    let capabilities = client.capabilities();
    if capabilities.contains_key("tools") {
        for tool in client.list_tools().await? {
            client.call(tool.name(), fill(tool.input_schema())).await?;
        }
    }
    if capabilities.contains_key("resources") {
        for resource in client.list_resources().await? {
            client.read(resource.uri()).await?;
        }
    }
    if capabilities.contains_key("prompts") {
        for prompt in client.list_prompts().await? {
            client.prompt(prompt.name(), json!({})).await?;
        }
    }
    Ok(())
}

/// Sends a tool's schema back, for the suite to see that none of it was lost.
async fn echo_schema(client: &Client) -> Result<()> {
    let tools = client.list_tools().await?;
    let rich = tools.iter().find(|tool| tool.name() == "json_schema_2020_12_tool");
    let schema = rich.context("the tool with the rich schema is not listed")?.input_schema();
    client.call("json_schema_echo", json!({ "schema": schema })).await?;
    Ok(())
}

#[tokio::main]
#[allow(deprecated, reason = "ring builds in seconds")]
async fn main() -> Result<()> {
    let url = env::args().skip(1).next_back().context("usage: conformance_client URL")?;
    let scenario = env::var("MCP_CONFORMANCE_SCENARIO").unwrap_or_default();
    let script = env::var("MCP_CONFORMANCE_CONTEXT").map(|text| serde_json::from_str(&text));
    let script: Script = script.ok().transpose()?.unwrap_or_default();

    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .oauth(oauth(&scenario, &script))
        .name("conformance-client", env!("CARGO_PKG_VERSION"))
        .on_elicit(accept)
        .on_sample(|_| async { mcp::bail!("this client has no language model") })
        .roots([Root::new("file:///workspace")])
        .connect_http(url)
        .await?;
    match scenario.as_str() {
        "json-schema-2020-12-preservation" => echo_schema(&client).await?,
        "json-schema-ref-no-deref" => drop(client.list_tools().await?),
        _ if script.tool_calls.is_empty() => use_everything(&client).await?,
        _ => {
            client.list_tools().await?;
            for call in script.tool_calls {
                client.call(&call.name, call.arguments).await?;
            }
        }
    }
    client.close().await;
    Ok(())
}
