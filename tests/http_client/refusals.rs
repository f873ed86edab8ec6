//! Statuses, bodies that are no response, redirects, and a wrong set-up.

use axum::response::{IntoResponse, Redirect};
use http::StatusCode;
use mcp::{Client, ErrorKind};
use serde_json::json;

use crate::site::{Site, status};
use crate::{ERAS, MODERN, assert_fails, at, call, server};

#[tokio::test]
async fn an_error_body_is_the_response_on_any_status_and_without_an_id() {
    for era in ERAS {
        let site = Site::serve(server()).await;
        let client = site.connect(at(era)).await;
        for code in [200, 400, 413, 429, 500] {
            let error = json!({"code": 7, "message": "no room", "data": {"free": 0}});
            site.on("tools/call", move |_| status(code, json!({"jsonrpc": "2.0", "error": error})));
            let error = client.call("any", json!({})).await.unwrap_err();
            assert_eq!(
                (error.code(), error.data()),
                (Some(7), Some(&json!({"free": 0}))),
                "{code}"
            );
        }
        assert_eq!(site.seen("tools/call").len(), 5);
    }
}

#[tokio::test]
async fn an_answer_that_is_no_response_fails_at_once_and_briefly() {
    let site = Site::serve(server()).await;
    let client = site.connect(at(MODERN)).await;
    let another = json!({"jsonrpc": "2.0", "id": 999, "result": {}});
    for (code, body, kind, words) in [
        (202, String::new(), ErrorKind::Protocol, "202 Accepted without"),
        (200, "<h1>Log in</h1>".into(), ErrorKind::Protocol, "200 OK without"),
        (200, another.to_string(), ErrorKind::Protocol, "200 OK without"),
        (
            502,
            "upstream is down ".repeat(100),
            ErrorKind::Connection,
            "Bad Gateway: upstream is down",
        ),
        (500, "x".repeat(1 << 20), ErrorKind::Connection, "500"),
    ] {
        site.on("tools/call", move |_| status(code, &body));
        assert!(assert_fails(client.call("any", json!({})).await, kind, words).len() < 300);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let (site, elsewhere) = (Site::serve(server()).await, Site::serve(server()).await);
    let builder = at(MODERN).bearer_token("k3Jx9").header("x-api-key", "m4Qz7");
    site.intercept(|seen| {
        (seen.path == "/mcp").then(|| Redirect::temporary("/mcp/").into_response())
    });
    let client = site.connect(builder).await;
    assert_eq!(call(&client, "whoami").await, "nobody");
    let followed = site.seen("tools/call").pop().unwrap();
    assert_eq!(
        (&*followed.path, followed.header("authorization")),
        ("/mcp/", Some("Bearer k3Jx9"))
    );

    for (code, to) in [(307, &*elsewhere.url), (308, &elsewhere.url), (302, "/mcp/"), (307, "/mcp")]
    {
        let answer = (StatusCode::from_u16(code).unwrap(), [("location", to.to_owned())]);
        site.on("tools/call", move |_| answer.clone().into_response());
        assert_fails(client.call("whoami", json!({})).await, ErrorKind::Connection, to);
    }
    assert!(elsewhere.all().is_empty() && site.seen("GET").is_empty());
}

#[tokio::test]
async fn a_failed_connection_names_the_origin_and_no_key_in_the_url() {
    // A socket that is bound and does not listen refuses connections, and keeps its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    let outcome = Client::builder().connect_http(format!("{origin}/k3Jx9?key=k3Jx9")).await;
    assert!(!assert_fails(outcome, ErrorKind::Connection, &origin).contains("k3Jx9"));
}

#[tokio::test]
async fn a_wrong_url_or_header_is_refused_before_anything_is_sent() {
    let site = Site::serve(server()).await;
    for (url, words) in [
        ("/mcp".to_owned(), "is invalid"),
        (site.url.replace("http", "ftp"), "must start with"),
        (site.url.replace("//", "//ada:k3Jx9@"), "password"),
    ] {
        let outcome = Client::builder().connect_http(url).await;
        assert!(!assert_fails(outcome, ErrorKind::Setup, words).contains("k3Jx9"));
    }
    for (name, value, words) in [
        ("x key", "k3Jx9", "invalid name"),
        ("x-key", "k3Jx9\r\nx-other: 1", "invalid value"),
        ("Mcp-Session-Id", "k3Jx9", "set by the client"),
        ("Mcp-Param-Region", "k3Jx9", "set by the client"),
    ] {
        let outcome = Client::builder().header(name, value).connect_http(&site.url).await;
        assert!(!assert_fails(outcome, ErrorKind::Setup, words).contains("k3Jx9"));
    }
    assert!(site.all().is_empty());
}

#[tokio::test]
async fn a_busy_server_is_not_taken_for_a_legacy_one() {
    for code in [408, 429, 503] {
        let site = Site::serve(server()).await;
        let busy = json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": "draining"}});
        site.on("server/discover", move |_| status(code, &busy));
        let outcome = Client::builder().connect_http(&site.url).await;
        assert_fails(outcome, ErrorKind::Connection, "draining");
        assert_eq!(site.all().len(), 1);
    }
}
