//! What a POST may carry, and the status and type of its answer.

use http::Method;
use mcp::{Context, ErrorKind, Revision, Server, State};
use serde_json::json;

use crate::fixtures::{Indexed, probed, server};
use crate::support::{ERAS, LEGACY, MODERN};
use crate::web::{Endpoint, SESSION};

#[tokio::test]
async fn one_endpoint_serves_every_revision() {
    let (endpoint, _serving) = Endpoint::listen(server()).await;
    for &revision in Revision::ALL {
        let client = endpoint.connect(revision).await;
        let reply = client.draft_call("echo", json!({"text": "hi"})).send().await;
        assert_eq!((reply.status, reply.media_type()), (200, "application/json"), "{revision}");
        assert_eq!(reply.finish().await.text(), "hi");
        assert_eq!(client.call("chatty", json!({"label": "a"})).await.steps(), [1.0, 2.0]);
        let note = client.result("resources/read", json!({"uri": "notes://tides"})).await;
        assert_eq!(note["contents"][0]["text"], "tides");
        let prompt = client.result("prompts/get", json!({"name": "greeting"})).await;
        assert_eq!(prompt["messages"][0]["content"]["text"], "Hello");
    }
}

#[tokio::test]
async fn only_the_configured_path_is_served() {
    for (server, served, other) in
        [(server(), "/mcp", "/"), (server().http_path("/v1/rpc"), "/v1/rpc?tenant=a", "/mcp")]
    {
        let client = Endpoint::listen(server).await.0.client(MODERN);
        assert_eq!(client.draft("tools/list", json!({})).path(served).send().await.status, 200);
        assert_eq!(client.draft("tools/list", json!({})).path(other).send().await.status, 404);
    }
}

#[tokio::test]
async fn a_modern_request_neither_needs_nor_gets_a_session() {
    let client = Endpoint::in_process(server()).client(MODERN);
    let request = client.draft("tools/list", json!({}));
    let reply = request.header(SESSION, "stale").header("last-event-id", "7").send().await;
    assert_eq!((reply.status, reply.header(SESSION)), (200, None));
}

#[tokio::test]
async fn a_notification_is_accepted_without_a_body_and_reaches_its_handler() {
    for revision in ERAS {
        let (server, probe) = probed();
        let recorder = probe.clone();
        let server = server.on_notification(move |n: Indexed| recorder.record(n.label));
        let client = Endpoint::in_process(server).connect(revision).await;
        let reply = client.notify("acme/indexed", json!({"label": "heard"})).await;
        assert_eq!((reply.status, reply.text().await.as_str()), (202, ""));
        probe.wait_for("heard").await;
    }
}

#[tokio::test]
async fn only_a_legacy_client_may_post_a_response() {
    let endpoint = Endpoint::in_process(server());
    for (revision, status) in [(LEGACY, 202), (MODERN, 400)] {
        let client = endpoint.connect(revision).await;
        assert_eq!(client.answer(&json!(7), json!({})).await.status, status);
    }
}

#[tokio::test]
async fn a_body_that_is_no_message_gets_400() {
    let endpoint = Endpoint::in_process(server());
    for revision in ERAS {
        let client = endpoint.connect(revision).await;
        for (body, code) in [
            (&b"{"[..], -32700),
            (b"", -32700),
            (b"\"\xff\"", -32700),
            (b"7", -32600),
            (b"[]", -32600),
            (br#"{"id":1,"method":"tools/list"}"#, -32600),
        ] {
            let reply = client.draft("tools/list", json!({})).body(body).send().await;
            assert_eq!(reply.status, 400, "{revision} {body:?}");
            assert_eq!(reply.finish().await.code(), code, "{revision} {body:?}");
        }
    }
}

#[tokio::test]
async fn an_unknown_method_gets_404_only_where_that_does_not_mean_a_lost_session() {
    let endpoint = Endpoint::in_process(server());
    for (revision, method, status) in [
        (LEGACY, "acme/none", 200),
        (MODERN, "acme/none", 404),
        (MODERN, "initialize", 404),
        (MODERN, "ping", 404),
    ] {
        let reply = endpoint.connect(revision).await.draft(method, json!({})).send().await;
        assert_eq!(reply.status, status, "{revision} {method}");
        assert_eq!(reply.finish().await.code(), -32601);
    }
}

#[tokio::test]
async fn incomplete_modern_metadata_gets_400() {
    let client = Endpoint::in_process(server()).client(MODERN);
    for key in ["protocolVersion", "clientCapabilities"] {
        let mut request = client.build("tools/list", json!({}));
        let meta = request["params"]["_meta"].as_object_mut().unwrap();
        meta.remove(&format!("io.modelcontextprotocol/{key}"));
        let reply = client.post(&request).send().await;
        assert_eq!((reply.status, reply.finish().await.code()), (400, -32602), "{key}");
    }
}

#[tokio::test]
async fn batches_are_served_in_the_one_revision_that_has_them() {
    let endpoint = Endpoint::in_process(server());
    for revision in [Revision::V2025_03_26, LEGACY, MODERN] {
        let client = endpoint.connect(revision).await;
        let call = |name, arguments| {
            client.build("tools/call", json!({"name": name, "arguments": arguments}))
        };
        let batch =
            json!([call("echo", json!({"text": "a"})), call("chatty", json!({"label": "b"}))]);
        let reply = client.post(&batch).send().await;
        if revision != Revision::V2025_03_26 {
            assert_eq!((reply.status, reply.finish().await.code()), (400, -32600));
            continue;
        }
        let messages = reply.until_closed().await;
        let text = |index: usize| {
            let response = messages.iter().find(|message| message["id"] == batch[index]["id"]);
            response.unwrap()["result"]["content"][0]["text"].clone()
        };
        assert_eq!([text(0), text(1)], ["a", "b"]);
        let notices = json!([{"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}]);
        assert_eq!(client.post(&notices).send().await.status, 202);
    }
}

/// H01
#[tokio::test(start_paused = true)]
async fn the_answer_comes_in_a_type_that_the_caller_takes() {
    const JSON: &str = "application/json";
    const EVENTS: &str = "text/event-stream";
    let endpoint = Endpoint::in_process(server());
    for revision in ERAS {
        let client = endpoint.connect(revision).await;
        for (accept, allowed) in [
            (Some(JSON), &[JSON][..]),
            (Some("Application/JSON; charset=utf-8"), &[JSON]),
            (Some("application/*"), &[JSON]),
            (Some("application/json, text/event-stream;q=0"), &[JSON]),
            (Some("*/*, text/event-stream;q=0"), &[JSON]),
            (Some(EVENTS), &[EVENTS]),
            (Some("*/*"), &[JSON, EVENTS]),
            (None, &[JSON, EVENTS]),
        ] {
            for (tool, arguments, text) in [
                ("echo", json!({"text": "a"}), "a"),
                ("chatty", json!({"label": "b"}), "b"),
                ("nap", json!({"seconds": 40}), "rested"),
            ] {
                let call = client.draft_call(tool, arguments).without("accept");
                let call = accept.iter().fold(call, |call, value| call.header("accept", value));
                let reply = call.send().await;
                assert!(allowed.contains(&reply.media_type()), "{revision} {tool} {accept:?}");
                assert_eq!(reply.finish().await.text(), text);
            }
        }
        let call = client.draft("tools/list", json!({})).header("accept", "text/html");
        assert_eq!(call.send().await.status, 406);
    }
}

#[tokio::test(start_paused = true)]
async fn notifications_that_a_json_answer_cannot_carry_are_counted() {
    let server = server();
    let handle = server.handle();
    let client = Endpoint::in_process(server).client(MODERN);
    let call = client.draft_call("chatty", json!({"label": "a"}));
    assert_eq!(call.header("accept", "application/json").send().await.finish().await.text(), "a");
    assert_eq!(handle.drops().count("acme/indexed"), 1);
}

#[tokio::test]
async fn a_body_must_be_declared_as_json() {
    let client = Endpoint::in_process(server()).client(MODERN);
    let list = || client.draft("tools/list", json!({}));
    for (declared, status) in [
        ("application/json; charset=utf-8", 200),
        ("text/plain", 415),
        ("text/plain; x=application/json", 415),
    ] {
        assert_eq!(list().header("content-type", declared).send().await.status, status);
    }
    assert_eq!(list().without("content-type").send().await.status, 415);
}

#[tokio::test]
async fn other_http_methods_get_405() {
    let mut client = Endpoint::in_process(server()).client(MODERN);
    client.set_header(crate::web::VERSION, MODERN.as_str());
    for reply in [client.get().await, client.delete().await, client.http(Method::PUT).send().await]
    {
        assert_eq!(reply.status, 405);
        assert!(reply.header("allow").unwrap().contains("POST"));
    }
}

#[derive(Clone)]
struct Tenant(&'static str);

/// Tell what a layer left in the request.
#[mcp::tool]
async fn tenant(ctx: Context) -> &'static str {
    ctx.extensions().unwrap().get::<Tenant>().unwrap().0
}

#[tokio::test]
async fn a_handler_sees_the_headers_and_extensions_of_its_own_request() {
    let endpoint = Endpoint::in_process(server().tools(mcp::tools![tenant]));
    for revision in ERAS {
        let client = endpoint.connect(revision).await;
        for value in ["first", "second"] {
            let call = client.draft_call("header", json!({"name": "x-trace"}));
            assert_eq!(call.header("x-trace", value).send().await.finish().await.text(), value);
            let mut call = client.draft_call("tenant", json!({}));
            call.request.extensions_mut().insert(Tenant(value));
            assert_eq!(call.send().await.finish().await.text(), value);
        }
    }
}

/// Need a state that nobody gave.
#[mcp::tool]
async fn needy(count: State<u32>) -> u32 {
    *count
}

#[tokio::test]
async fn a_bad_set_up_is_an_error_at_the_start() {
    let server = || Server::new("needy", "1").tools(mcp::tools![needy]);
    assert_eq!(server().try_http_service().unwrap_err().kind(), ErrorKind::Setup);
    assert_eq!(server().serve_http("127.0.0.1:0").await.unwrap_err().kind(), ErrorKind::Setup);
}

#[tokio::test]
async fn a_port_in_use_is_an_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let error = server().serve_http(taken.local_addr().unwrap()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setup);
}
