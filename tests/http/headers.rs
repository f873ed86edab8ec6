//! The headers that repeat parts of a modern request must agree with it.

use serde_json::{Value, json};

use crate::fixtures::{probed, server, tool_with_schema};
use crate::support::{LEGACY, MODERN};
use crate::web::{Client, Draft, Endpoint, VERSION};

fn client() -> Client {
    Endpoint::in_process(server()).client(MODERN)
}

async fn assert_mismatch(request: Draft, header: &str) {
    let sent = format!("{:?}", request.request.headers());
    let reply = request.send().await;
    assert_eq!(reply.status, 400, "{sent}");
    let answer = reply.finish().await;
    assert_eq!(answer.code(), -32020, "{sent}");
    assert!(answer.response["id"].is_number(), "{}", answer.response);
    let message = answer.error()["message"].as_str().unwrap();
    assert!(message.to_lowercase().contains(header), "{header} is not named in: {message}");
}

#[tokio::test]
async fn each_standard_header_must_be_there_once_and_agree() {
    let client = client();
    for (method, params) in [
        ("tools/call", json!({"name": "echo", "arguments": {"text": "a"}})),
        ("prompts/get", json!({"name": "greeting"})),
        ("resources/read", json!({"uri": "notes://a"})),
    ] {
        let request = || client.draft(method, params.clone());
        assert_eq!(request().send().await.status, 200);
        for (header, wrong) in
            [(VERSION, "2025-11-25"), ("mcp-method", "tools/list"), ("mcp-name", "other")]
        {
            assert_mismatch(request().without(header), header).await;
            assert_mismatch(request().header(header, wrong), header).await;
            // A gateway may act on the copy that the server would overlook.
            assert_mismatch(request().append(header, wrong), header).await;
        }
        assert_mismatch(request().header("mcp-method", method.to_uppercase()), "mcp-method").await;
    }
}

#[tokio::test]
async fn a_refused_call_does_not_run() {
    let (server, probe) = probed();
    let client = Endpoint::in_process(server).client(MODERN);
    let call = client.draft_call("quiet", json!({"label": "a"}));
    assert_mismatch(call.header("mcp-name", "echo"), "mcp-name").await;
    probe.release();
    client.call("quiet", json!({"label": "b"})).await.text();
    assert!(!probe.has_seen("a started"));
}

#[tokio::test]
async fn an_unknown_version_is_refused_with_those_that_are_served() {
    let client = client();
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2099-01-01"});
    let request = || client.draft("tools/list", json!({"_meta": meta}));
    assert_mismatch(request(), VERSION).await;
    let reply = request().header(VERSION, "2099-01-01").send().await;
    assert_eq!(reply.status, 400);
    let answer = reply.finish().await;
    assert_eq!(answer.code(), -32022);
    assert_eq!(answer.error()["data"]["requested"], "2099-01-01");
    assert!(answer.error()["data"]["supported"].as_array().unwrap().contains(&json!("2026-07-28")));
}

#[tokio::test]
async fn a_name_is_decoded_before_it_is_compared() {
    let client = client();
    let call = |name| client.draft_call("echo", json!({"text": "a"})).header("mcp-name", name);
    assert_eq!(call("=?base64?ZWNobw==?=").send().await.finish().await.text(), "a");
    for wrong in ["=?base64?b3RoZXI=?=", "=?BASE64?ZWNobw==?=", "=?base64?!!?=", "=?base64?="] {
        assert_mismatch(call(wrong), "mcp-name").await;
    }
}

#[tokio::test]
async fn header_arguments_are_marked_in_the_schema() {
    let list = client().result("tools/list", json!({})).await;
    let tool = list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "route");
    assert_eq!(tool.unwrap()["inputSchema"]["properties"]["region"]["x-mcp-header"], "Region");
}

fn route(client: &Client, argument: &str, value: &Value, header: Option<&str>) -> Draft {
    let call = client.draft_call("route", json!({argument: value}));
    header.iter().fold(call, |call, text| call.header(&format!("mcp-param-{argument}"), text))
}

#[tokio::test]
async fn arguments_that_agree_with_their_headers_are_served() {
    let client = client();
    for (argument, value, header) in [
        ("region", json!("eu west"), Some("eu west")),
        ("region", json!(""), Some("")),
        ("region", json!("Zürich"), Some("=?base64?WsO8cmljaA==?=")),
        ("region", json!(" a "), Some("=?base64?IGEg?=")),
        ("region", json!("=?base64?open"), Some("=?base64?open")),
        ("region", Value::Null, None),
        ("shard", json!(-7), Some("-7")),
        ("shard", json!(42), Some("42.0")),
        ("shard", json!(42.0), Some("42")),
        ("fast", json!(false), Some("false")),
    ] {
        let answer = route(&client, argument, &value, header).send().await.finish().await;
        let seen = answer.json();
        let agrees =
            |seen: &Value| *seen == value || seen.is_number() && seen.as_f64() == value.as_f64();
        assert!(seen.as_array().unwrap().iter().any(agrees), "{value} became {seen}");
    }
    let unknown = client.draft_call("route", json!({})).header("mcp-param-other", "x");
    assert_eq!(unknown.send().await.finish().await.json(), json!([null, null, null]));
}

#[tokio::test]
async fn arguments_that_differ_from_their_headers_are_refused() {
    let client = client();
    for (argument, value, header) in [
        ("region", json!("eu"), None),
        ("region", json!("eu"), Some("us")),
        ("region", json!("eu"), Some("EU")),
        ("region", json!("42"), Some("42.0")),
        ("region", json!("Zürich"), Some("Zürich")),
        ("region", json!("a"), Some("=?base64?YQ?=")),
        ("region", json!("\u{fffd}"), Some("=?base64?/w==?=")),
        ("region", json!("=?base64?YQ==?="), Some("=?base64?YQ==?=")),
        ("region", Value::Null, Some("eu")),
        ("shard", json!(42), Some("43")),
        ("shard", json!("42"), None),
        ("shard", json!(9_007_199_254_740_993_i64), Some("9007199254740992")),
        ("fast", json!(true), Some("True")),
    ] {
        let call = route(&client, argument, &value, header);
        assert_mismatch(call, &format!("mcp-param-{argument}")).await;
    }
    let only_header = client.draft_call("route", json!({})).header("mcp-param-region", "eu");
    assert_mismatch(only_header, "mcp-param-region").await;
}

#[tokio::test]
async fn a_repeated_argument_cannot_slip_past_its_header() {
    let client = client();
    let request =
        client.build("tools/call", json!({"name": "route", "arguments": {"region": "eu"}}));
    let body = request.to_string().replace(r#""region":"eu""#, r#""region":"eu","region":"us""#);
    for claimed in ["eu", "us"] {
        let call = client.post(&request).body(body.clone()).header("mcp-param-region", claimed);
        let answer = call.send().await.finish().await;
        let was_refused = answer.response.get("error").is_some() || answer.is_error();
        assert!(was_refused || answer.json()[0] == claimed, "{}", answer.response);
    }
}

/// A call of a run-time tool whose `target.zone` travels in a header.
fn deploy(target: Value) -> Draft {
    let zone = json!({"type": "string", "x-mcp-header": "Zone"});
    let outer = json!({"type": "object", "properties": {"zone": zone}});
    let tool =
        tool_with_schema("deploy", json!({"type": "object", "properties": {"target": outer}}));
    let client = Endpoint::in_process(server().tools([tool])).client(MODERN);
    client.draft_call("deploy", json!({"target": target}))
}

#[tokio::test]
async fn a_nested_argument_of_a_run_time_tool_is_checked_too() {
    const ZONE: &str = "mcp-param-zone";
    let call = || deploy(json!({"zone": "b"}));
    assert_eq!(call().header(ZONE, "b").send().await.finish().await.text(), "ran");
    assert_mismatch(call(), ZONE).await;
    assert_mismatch(call().header(ZONE, "c"), ZONE).await;
}

#[tokio::test]
async fn an_object_inside_a_string_cannot_slip_past_its_header() {
    assert_mismatch(deploy(json!(r#"{"zone":"b"}"#)), "mcp-param-zone").await;
}

#[tokio::test]
async fn a_legacy_client_needs_none_of_them() {
    let client = Endpoint::in_process(server()).connect(LEGACY).await;
    assert_eq!(client.call("route", json!({"region": "eu"})).await.json()[0], "eu");
}
