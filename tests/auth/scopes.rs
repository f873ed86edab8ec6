//! Scopes on handlers: what they refuse, what they hide, and what may then be cached.

use std::time::Duration;

use axum::body::to_bytes;
use http::Method;
use mcp::{CacheHint, Context, Server};
use serde_json::{Value, json};

use crate::client::{Endpoint, empty, modern};
use crate::support::{ERAS, Peer, assert_mentions};
use crate::{readable_tokens, server, whoami};

const READER: &str = "user.first.read";
const EDITOR: &str = "user.first.read.write";
const LISTS: [(&str, &str); 4] = [
    ("tools/list", "tools"),
    ("prompts/list", "prompts"),
    ("resources/list", "resources"),
    ("resources/templates/list", "resourceTemplates"),
];

fn titles(_typed: &str) -> Vec<String> {
    vec!["plan".into()]
}

/// Change a note.
#[mcp::tool(scopes = ["read", "write"])]
fn edit() -> &'static str {
    "edited"
}

/// Rewrite a note.
#[mcp::prompt(scopes = ["read", "write"])]
fn rewrite(#[arg(complete = titles)] title: String) -> String {
    title
}

/// The drafts.
#[mcp::resource("notes://drafts", scopes = ["read", "write"], ttl = "1m", public)]
fn drafts() -> &'static str {
    "drafts"
}

/// One draft.
#[mcp::resource("notes://drafts/{title}", scopes = ["read", "write"])]
fn draft(#[arg(complete = titles)] title: String) -> String {
    title
}

fn own_notes(ctx: &Context) -> Vec<String> {
    Vec::from_iter(ctx.caller().map(|caller| format!("notes://of/{}", caller.subject())))
}

/// Somebody's notes.
#[mcp::resource("notes://of/{owner}", list = own_notes)]
fn notes_of(owner: String) -> String {
    owner
}

fn with_scoped_handlers(server: Server) -> Server {
    (server.tools(mcp::tools![edit]).prompts(mcp::prompts![rewrite]))
        .resources(mcp::resources![drafts, draft])
}

fn with_public_lists(server: Server) -> Server {
    let public = CacheHint::public(Duration::from_secs(60));
    server.tools_cache(public).prompts_cache(public).resources_cache(public)
}

async fn notes() -> Endpoint {
    Endpoint::serve(with_public_lists(with_scoped_handlers(server(readable_tokens())))).await
}

#[tokio::test]
async fn every_way_to_a_handler_needs_all_of_its_scopes_in_both_eras() {
    let endpoint = notes().await;
    let session = endpoint.initialize(READER).await;
    let complete = |target| json!({ "ref": target, "argument": { "name": "title", "value": "" } });
    let template = json!({ "type": "ref/resource", "uri": "notes://drafts/{title}" });
    for (method, params) in [
        ("tools/call", json!({ "name": "edit" })),
        ("prompts/get", json!({ "name": "rewrite", "arguments": { "title": "plan" } })),
        ("resources/read", json!({ "uri": "notes://drafts" })),
        ("resources/read", json!({ "uri": "notes://drafts/plan" })),
        ("completion/complete", complete(json!({ "type": "ref/prompt", "name": "rewrite" }))),
        ("completion/complete", complete(template)),
    ] {
        endpoint.request(READER, method, params.clone()).await.assert_needs("read write");
        endpoint.legacy(READER, &session, method, params.clone()).await.assert_needs("read write");
        assert!(endpoint.request(EDITOR, method, params.clone()).await.result().is_object());
        assert!(endpoint.legacy(EDITOR, &session, method, params).await.result().is_object());
    }
}

#[tokio::test]
async fn subscribing_to_a_resource_needs_its_scopes() {
    let endpoint = notes().await;
    let session = endpoint.initialize(READER).await;
    let subscribe = |token| {
        endpoint.legacy(token, &session, "resources/subscribe", json!({ "uri": "notes://drafts" }))
    };
    subscribe(READER).await.assert_needs("read write");
    assert_eq!(subscribe(EDITOR).await.result(), json!({}));
}

#[tokio::test]
async fn a_listen_stream_leaves_out_resources_that_its_caller_cannot_read() {
    for (token, hears) in [(READER, false), (EDITOR, true)] {
        let server = with_scoped_handlers(server(readable_tokens()));
        let handle = server.handle();
        let endpoint = Endpoint::serve(server).await;
        let filter = json!({ "notifications": { "resourceSubscriptions": ["notes://drafts"] } });
        let request = endpoint.with_token(Method::POST, token);
        let stream = endpoint.open(modern(request, "subscriptions/listen", filter)).await;
        handle.resource_updated("notes://drafts");
        handle.shutdown();
        let events = to_bytes(stream.into_body(), usize::MAX).await.unwrap();
        let events = std::str::from_utf8(&events).unwrap();
        assert_mentions(events, &["acknowledged"]);
        assert_eq!(events.contains("notes://drafts"), hears, "{events}");
        assert_eq!(events.contains("notifications/resources/updated"), hears, "{events}");
    }
}

#[tokio::test]
async fn lists_show_what_the_caller_may_use_and_are_then_never_public() {
    let endpoint = notes().await;
    for (token, shown) in [(READER, [1, 0, 0, 0]), (EDITOR, [2, 1, 1, 1])] {
        let session = endpoint.initialize(token).await;
        for ((method, member), shown) in LISTS.into_iter().zip(shown) {
            let modern = endpoint.request(token, method, json!({})).await.result();
            assert_eq!(modern["cacheScope"], "private", "{method}");
            let legacy = endpoint.legacy(token, &session, method, json!({})).await.result();
            for list in [modern, legacy] {
                assert_eq!(list[member].as_array().unwrap().len(), shown, "{list}");
            }
        }
    }
}

#[tokio::test]
async fn a_resource_with_scopes_is_never_public() {
    let reply = notes().await.request(EDITOR, "resources/read", json!({ "uri": "notes://drafts" }));
    assert_eq!(reply.await.result()["cacheScope"], "private");
}

#[tokio::test]
async fn only_a_list_that_can_differ_by_caller_loses_public() {
    let server = server(readable_tokens()).resources(mcp::resources![notes_of]);
    let endpoint = Endpoint::serve(with_public_lists(server)).await;
    let resources = endpoint.request(READER, "resources/list", json!({})).await.result();
    assert_eq!(resources["resources"][0]["uri"], "notes://of/first");
    assert_eq!(resources["cacheScope"], "private");
    let tools = endpoint.request(READER, "tools/list", json!({})).await.result();
    assert_eq!(tools["cacheScope"], "public");
}

#[tokio::test]
async fn hidden_handlers_take_no_room_on_a_page() {
    let server = Server::new("notes", "1").tools(mcp::tools![edit, whoami]).page_size(1);
    let endpoint = Endpoint::serve(server.auth(readable_tokens())).await;
    let page = endpoint.request(READER, "tools/list", json!({})).await.result();
    assert_eq!(page["tools"][0]["name"], "whoami");
    assert_eq!(page["nextCursor"], Value::Null);
}

#[tokio::test]
async fn required_scopes_bind_every_request_and_join_every_challenge() {
    let auth = readable_tokens().required_scopes(["base"]);
    let endpoint = Endpoint::serve(with_scoped_handlers(server(auth))).await;
    let anonymous = endpoint.send(empty(endpoint.to(Method::GET, "/mcp"))).await;
    anonymous.assert_challenge(401, &["scope=\"base\""]);
    endpoint.request(EDITOR, "tools/list", json!({})).await.assert_needs("base");
    endpoint.whoami("user.first.base").await.assert_accepted();
    endpoint.call("user.first.base", "edit").await.assert_needs("base read write");
}

#[tokio::test]
async fn a_broad_scope_implies_narrow_ones_even_in_a_cycle() {
    let auth = (readable_tokens().required_scopes(["read"]))
        .scope_implies("admin", ["write", "owner"])
        .scope_implies("owner", ["admin"])
        .scope_implies("write", ["read"]);
    let endpoint = Endpoint::serve(with_scoped_handlers(server(auth))).await;
    let edited = endpoint.call("user.first.owner", "edit").await.result();
    assert_eq!(edited["content"][0]["text"], "edited");
    endpoint.call(READER, "edit").await.assert_needs("read write");
}

#[tokio::test]
async fn a_scoped_tool_added_to_a_server_without_auth_is_closed() {
    let server = Server::new("notes", "1").tools(mcp::tools![whoami]);
    let handle = server.handle();
    let endpoint = Endpoint::serve(server).await;
    assert_eq!(endpoint.whoami(EDITOR).await.caller(), Value::Null);
    handle.add_tools(mcp::tools![edit]).unwrap();
    assert_mentions(&endpoint.call(EDITOR, "edit").await.body, &["\"error\"", "read write"]);
}

#[tokio::test]
async fn stdio_ignores_scopes_and_has_no_caller() {
    for revision in ERAS {
        let server = with_scoped_handlers(server(readable_tokens()));
        let mut peer = Peer::connect(server, revision).await;
        for (tool, text) in [("edit", "edited"), ("whoami", "null")] {
            let result = peer.result("tools/call", json!({ "name": tool })).await;
            assert_eq!(result["content"][0]["text"], text);
        }
    }
}
