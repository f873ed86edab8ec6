//! Host and Origin checks, and CORS. The names are only ever header values.

use http::Method;
use mcp::Server;
use serde_json::json;

use crate::fixtures::server;
use crate::support::{LEGACY, MODERN, assert_mentions};
use crate::web::{Draft, Endpoint, Reply};

const APP: &str = "https://app.example.test";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

async fn list_with(server: Server, header: &str, value: &str) -> Reply {
    let client = Endpoint::in_process(server).client(MODERN);
    client.draft("tools/list", json!({})).header(header, value).send().await
}

fn preflight(server: Server, origin: &str) -> Draft {
    (Endpoint::in_process(server).client(MODERN).http(Method::OPTIONS).header("origin", origin))
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", REQUEST_HEADERS.join(","))
}

const REQUEST_HEADERS: [&str; 7] = [
    "authorization",
    "content-type",
    "mcp-method",
    "mcp-name",
    "mcp-param-region",
    "mcp-protocol-version",
    "mcp-session-id",
];

/// H05
#[tokio::test]
async fn a_foreign_host_is_refused_with_the_setting_until_it_is_allowed() {
    for (server, status) in [(server(), 403), (server().allow_host("mcp.example.test"), 200)] {
        let client = Endpoint::listen(server).await.0.client(LEGACY);
        let reply = client.initialize().header("host", "mcp.example.test").send().await;
        assert_eq!(reply.status, status);
        if status == 403 {
            assert_mentions(&reply.text().await, &["allow_host", "mcp.example.test"]);
        }
    }
}

#[tokio::test]
async fn hosts_are_compared_whole_without_case() {
    for (host, status) in [
        ("localhost:8080", 200),
        ("LOCALHOST", 200),
        ("127.0.0.1:1", 200),
        ("[::1]:8080", 200),
        ("MCP.example.test:8443", 200),
        ("localhost.example.test", 403),
        ("127.0.0.1.example.test", 403),
        ("localhost:80@other.example.test", 403),
        ("sub.mcp.example.test", 403),
        ("", 403),
    ] {
        let reply = list_with(server().allow_host("mcp.example.test"), "host", host).await;
        assert_eq!(reply.status, status, "{host}");
    }
    assert_eq!(list_with(server().allow_host("*"), "host", "any.example.test").await.status, 200);
}

#[tokio::test]
async fn without_a_host_header_the_authority_of_the_uri_counts_as_in_http_2() {
    let client = Endpoint::in_process(server()).client(MODERN);
    for (uri, status) in
        [("http://localhost/mcp", 200), ("http://mcp.example.test/mcp", 403), ("/mcp", 403)]
    {
        let request = client.draft("tools/list", json!({})).without("host").path(uri);
        assert_eq!(request.send().await.status, status, "{uri}");
    }
}

#[tokio::test]
async fn origins_are_compared_by_scheme_host_and_port() {
    for origin in [APP, "http://localhost:6274", "https://127.0.0.1", "http://[::1]:3000"] {
        let reply = list_with(server().allow_origin(APP), "origin", origin).await;
        assert_eq!((reply.status, reply.header(ALLOW_ORIGIN)), (200, Some(origin)));
    }
    for origin in [
        "http://app.example.test",
        "https://app.example.test:8443",
        "https://app.example.test.other.test",
        "http://localhost.example.test",
        "null",
        "",
    ] {
        let reply = list_with(server().allow_origin(APP), "origin", origin).await;
        assert_eq!((reply.status, reply.header(ALLOW_ORIGIN)), (403, None), "{origin}");
        assert_mentions(&reply.text().await, &["allow_origin"]);
    }
    assert_eq!(list_with(server().allow_origin("*"), "origin", APP).await.status, 200);
    assert_eq!(list_with(server().allow_host("*"), "origin", APP).await.status, 403);
}

#[tokio::test]
async fn every_http_method_is_guarded() {
    let client = Endpoint::in_process(server()).connect(LEGACY).await;
    for method in [Method::GET, Method::DELETE, Method::OPTIONS] {
        for (header, value) in [("host", "mcp.example.test"), ("origin", APP)] {
            let reply = client.http(method.clone()).header(header, value).send().await;
            assert_eq!(reply.status, 403, "{method} {header}");
        }
    }
    assert_eq!(client.result("ping", json!({})).await, json!({}));
}

/// H06
#[tokio::test]
async fn a_preflight_is_answered_ahead_of_authentication() {
    let auth = mcp::Auth::verifier("http://localhost/mcp", |_: String| async {
        Ok(mcp::Caller::new("ann"))
    });
    let server = server().allow_origin(APP).auth(auth);
    let reply = preflight(server.clone(), APP).send().await;
    assert_eq!((reply.status, reply.header(ALLOW_ORIGIN)), (204, Some(APP)));
    let allowed = reply.header("access-control-allow-headers").unwrap().to_lowercase();
    assert_mentions(&allowed, &REQUEST_HEADERS);
    let methods = reply.header("access-control-allow-methods").unwrap();
    assert_mentions(methods, &["GET", "POST", "DELETE"]);

    let challenge = list_with(server, "origin", APP).await;
    assert_eq!((challenge.status, challenge.header(ALLOW_ORIGIN)), (401, Some(APP)));
    let exposed = challenge.header("access-control-expose-headers").unwrap().to_lowercase();
    assert_mentions(&exposed, &["www-authenticate"]);
}

/// H06
#[tokio::test]
async fn a_page_can_read_every_kind_of_answer_and_its_session() {
    let mut client = Endpoint::in_process(server().allow_origin(APP)).connect(LEGACY).await;
    client.set_header("origin", APP);
    for reply in [
        client.draft_call("chatty", json!({"label": "a"})).send().await,
        client.draft("ping", json!({})).send().await,
        client.get().await,
        client.delete().await,
        client.get().await,
    ] {
        assert_eq!(reply.header(ALLOW_ORIGIN), Some(APP), "{}", reply.status);
        assert_mentions(&reply.header("vary").unwrap().to_lowercase(), &["origin"]);
        let exposed = reply.header("access-control-expose-headers").unwrap().to_lowercase();
        assert_mentions(&exposed, &["mcp-session-id"]);
        assert_eq!(reply.header("access-control-allow-credentials"), None);
    }
}
