//! Legacy clients of replicas that store no sessions.

use http::Method;
use mcp::{Context, Revision};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::{LEGACY, MODERN};
use crate::web::{Client, Endpoint, SESSION, VERSION};

/// Tell the revision of the request.
#[mcp::tool]
async fn revision(ctx: Context) -> &'static str {
    ctx.revision().as_str()
}

/// Ask the client for its roots.
#[mcp::tool]
async fn ask(ctx: Context) -> mcp::Result<usize> {
    Ok(ctx.roots("roots").await?.len())
}

fn replica() -> Endpoint {
    let server = server().tools(mcp::tools![revision, ask]);
    Endpoint::in_process(server.without_sessions().max_sessions(0))
}

/// A client that has shaken hands with some other replica.
fn client_of(endpoint: &Endpoint, revision: Revision) -> Client {
    let mut client = endpoint.client(revision);
    if revision >= Revision::V2025_06_18 {
        client.set_header(VERSION, revision.as_str());
    }
    client
}

async fn shake_hands(client: &Client) -> Value {
    let reply = client.initialize().send().await;
    assert_eq!((reply.status, reply.header(SESSION)), (200, None));
    let greeting = reply.finish().await.result().clone();
    assert_eq!(client.notify("notifications/initialized", json!({})).await.status, 202);
    greeting
}

/// H07
#[tokio::test]
async fn a_handshake_on_one_replica_serves_a_call_on_another() {
    let (a, b) = (replica(), replica());
    for &revision in Revision::ALL.iter().filter(|revision| **revision < MODERN) {
        let greeting = shake_hands(&client_of(&a, revision)).await;
        assert_eq!(greeting["protocolVersion"], revision.as_str());
        // Without a header, a request of the first revision cannot be told from one of the second.
        let assumed = revision.max(Revision::V2025_03_26);
        let call = client_of(&b, assumed).call("chatty", json!({"label": "x"})).await;
        assert_eq!(call.steps(), [1.0, 2.0]);
        assert_eq!(call.logs().len(), 2);
        assert_eq!(call.text(), "x");
    }
}

#[tokio::test]
async fn the_header_names_the_revision_of_each_request() {
    let endpoint = replica();
    for revision in [Revision::V2025_03_26, Revision::V2025_06_18, LEGACY] {
        let call = client_of(&endpoint, revision).call("revision", json!({})).await;
        assert_eq!(call.text(), revision.as_str());
    }
    let unknown = endpoint.client(LEGACY).draft("tools/list", json!({})).header(VERSION, "soon");
    assert_eq!(unknown.send().await.status, 400);
}

#[tokio::test]
async fn only_modern_clients_are_promised_changes() {
    let endpoint = replica();
    let client = client_of(&endpoint, LEGACY);
    let offered = &shake_hands(&client).await["capabilities"];
    assert_eq!(offered["tools"], json!({"listChanged": false}));
    assert_eq!(offered["prompts"], json!({"listChanged": false}));
    assert_eq!(offered["resources"], json!({"listChanged": false, "subscribe": false}));
    let subscription = client.request("resources/subscribe", json!({"uri": "notes://a"})).await;
    assert_eq!(subscription.code(), -32601);
    assert_eq!([client.get().await.status, client.delete().await.status], [405, 405]);

    let offered = &endpoint.connect(MODERN).await.greeting["capabilities"];
    assert_eq!(offered["resources"], json!({"listChanged": true, "subscribe": true}));
}

#[tokio::test]
async fn a_question_fails_at_once() {
    let mut client = client_of(&replica(), LEGACY);
    client.capabilities = json!({"roots": {}});
    shake_hands(&client).await;
    assert!(client.call("ask", json!({})).await.failure().contains("the client cannot"));
}

#[tokio::test]
async fn a_log_level_is_taken_and_forgotten() {
    let mut client = client_of(&replica(), LEGACY);
    client.set_log_level("error").await;
    let call = client.call("chatty", json!({"label": "x"})).await;
    let levels: Vec<_> = call.logs().iter().map(|log| &log["level"]).collect();
    assert_eq!(levels, ["info", "warning"]);
}

#[tokio::test]
async fn clients_that_use_the_same_request_id_do_not_meet() {
    let (server, probe) = probed();
    let endpoint = Endpoint::in_process(server.without_sessions());
    let (one, other) = (client_of(&endpoint, LEGACY), client_of(&endpoint, LEGACY));
    let (first, second) = (start_chatty(&one, "a").await.0, start_chatty(&other, "b").await.0);
    let cancellation = other.notify("notifications/cancelled", json!({"requestId": 1})).await;
    assert_eq!(cancellation.status, 202);
    probe.release();
    for (call, label) in [(first, "a"), (second, "b")] {
        let response = call.until_closed().await.pop().unwrap();
        assert_eq!(response["id"], 1);
        assert_eq!(response["result"]["content"][0]["text"], label);
    }
}

#[tokio::test]
async fn a_session_from_before_the_switch_gets_404() {
    let before = Endpoint::in_process(server()).connect(LEGACY).await;
    let mut stale = client_of(&replica(), LEGACY);
    stale.set_header(SESSION, before.session());
    assert_eq!(status_of_list(&stale).await, 404);
    assert_eq!(stale.http(Method::DELETE).send().await.status, 404);
}
