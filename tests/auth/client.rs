//! A plain HTTP client, with one connection for each request.

use std::net::SocketAddr;

use axum::body::{Body, to_bytes};
use http::request::Builder;
use http::{HeaderMap, Method, Request, Response};
use hyper_util::rt::TokioIo;
use mcp::Server;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::METADATA_URL;
use crate::support::{Peer, assert_mentions};

#[derive(Clone, Copy)]
pub struct Endpoint(SocketAddr);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Endpoint {
    pub async fn serve(server: Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move { server.serve_http_on(listener).await.unwrap() });
        Self(address)
    }

    pub fn to(self, method: Method, path: &str) -> Builder {
        (Request::builder().method(method).uri(path))
            .header("host", self.0.to_string())
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
    }

    pub fn with_token(self, method: Method, token: &str) -> Builder {
        self.to(method, "/mcp").header("authorization", format!("Bearer {token}"))
    }

    pub async fn open(self, request: Request<Body>) -> Response<Body> {
        let stream = TokioIo::new(TcpStream::connect(self.0).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await.unwrap().map(Body::new)
    }

    pub async fn send(self, request: Request<Body>) -> Reply {
        let (head, body) = self.open(request).await.into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub async fn request(self, token: &str, method: &str, params: Value) -> Reply {
        self.send(modern(self.with_token(Method::POST, token), method, params)).await
    }

    pub async fn call(self, token: &str, tool: &str) -> Reply {
        self.request(token, "tools/call", json!({ "name": tool })).await
    }

    pub async fn whoami(self, token: &str) -> Reply {
        self.call(token, "whoami").await
    }

    /// Opens a legacy session, and gives its id.
    pub async fn initialize(self, token: &str) -> String {
        let hello = message("initialize", Peer::hello("2025-11-25"));
        let reply = self.send(self.with_token(Method::POST, token).body(hello).unwrap()).await;
        assert!(reply.result()["serverInfo"].is_object());
        let session = reply.header("mcp-session-id");
        let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        let ready = self.in_session(Method::POST, token, session).body(ready.to_string().into());
        assert_eq!(self.send(ready.unwrap()).await.status, 202);
        session.into()
    }

    pub fn in_session(self, method: Method, token: &str, session: &str) -> Builder {
        self.with_token(method, token)
            .header("mcp-session-id", session)
            .header("mcp-protocol-version", "2025-11-25")
    }

    pub async fn legacy(self, token: &str, session: &str, method: &str, params: Value) -> Reply {
        let request = self.in_session(Method::POST, token, session);
        self.send(request.body(message(method, params)).unwrap()).await
    }
}

pub fn empty(request: Builder) -> Request<Body> {
    request.body(Body::empty()).unwrap()
}

fn message(method: &str, params: Value) -> Body {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string().into()
}

pub fn modern(mut request: Builder, method: &str, mut params: Value) -> Request<Body> {
    if let Some(name) = params["name"].as_str().or(params["uri"].as_str()) {
        request = request.header("mcp-name", name);
    }
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/logLevel": "info",
    });
    (request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method))
        .body(message(method, params))
        .unwrap()
}

impl Reply {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"));
        value.to_str().unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.json().get("result").unwrap_or_else(|| panic!("no result in {self:?}")).clone()
    }

    /// What `whoami` said.
    #[track_caller]
    pub fn caller(&self) -> Value {
        serde_json::from_str(self.result()["content"][0]["text"].as_str().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn assert_accepted(&self) {
        assert!(self.caller()["subject"].is_string(), "{self:?}");
    }

    #[track_caller]
    pub fn assert_challenge(&self, status: u16, parts: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        let challenge = self.header("www-authenticate");
        assert_mentions(challenge, &["Bearer ", &format!("resource_metadata=\"{METADATA_URL}\"")]);
        assert_mentions(challenge, parts);
    }

    #[track_caller]
    pub fn assert_invalid(&self, reason: &str) {
        self.assert_challenge(401, &["error=\"invalid_token\"", reason]);
    }

    #[track_caller]
    pub fn assert_needs(&self, scope: &str) {
        self.assert_challenge(
            403,
            &["error=\"insufficient_scope\"", &format!("scope=\"{scope}\"")],
        );
    }

    #[track_caller]
    pub fn assert_unavailable(&self) {
        assert_eq!(self.status, 503, "{self:?}");
        assert_eq!(self.headers.get("www-authenticate"), None);
    }
}
