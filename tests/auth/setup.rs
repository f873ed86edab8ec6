//! Mistakes in the settings are reported before anything is served.

use std::time::Duration;

use mcp::{Auth, ErrorKind, Server};

use crate::support::assert_mentions;
use crate::{ISSUER, RESOURCE, readable_tokens, server};

const KEYS: &str = "https://login.example.test/keys";

#[track_caller]
fn complaint(server: Server) -> String {
    let error = server.try_http_service().expect_err("the set-up was accepted");
    assert_eq!(error.kind(), ErrorKind::Setup);
    error.to_string()
}

#[tokio::test]
async fn each_wrong_setting_is_named() {
    let jwt = || Auth::jwt(RESOURCE, ISSUER, KEYS);
    let keys_at = |url| Auth::jwt(RESOURCE, ISSUER, url);
    for (auth, expected) in [
        (Auth::jwt("/mcp", ISSUER, KEYS), "resource URL `/mcp` is invalid"),
        (Auth::jwt("https://notes.example.test/#mcp", ISSUER, KEYS), "fragment"),
        (Auth::jwt(RESOURCE, "login", KEYS), "authorization server URL `login`"),
        (keys_at("http://login.example.test/keys"), "must use https"),
        (keys_at("http://localhost.example.test/keys"), "must use https"),
        (keys_at("file:///keys.json"), "must start with https://"),
        (keys_at("https://name:word@login.example.test/keys"), "user name or password"),
        (jwt().authorization_server("http://login.example.test"), "must use https"),
        (jwt().algorithms(["RS256", "HS256"]), "`HS256`"),
        (jwt().algorithms(["none"]), "`none`"),
        (jwt().algorithms([""; 0]), "`Auth::algorithms` is empty"),
        (jwt().audiences([""; 0]), "`Auth::audiences` is empty"),
        (jwt().leeway(Duration::MAX), "`Auth::leeway`"),
        (jwt().key_lifetime(Duration::ZERO), "`Auth::key_lifetime`"),
        (jwt().timeout(Duration::ZERO), "`Auth::timeout`"),
        (jwt().required_scopes(["read write"]), "\"read write\" is not a scope"),
        (readable_tokens().audiences(["notes"]), "applies only to `Auth::jwt`"),
    ] {
        assert_mentions(&complaint(server(auth)), &[expected]);
    }
}

#[tokio::test]
async fn keys_may_come_over_https_or_from_loopback() {
    for url in [KEYS, "http://localhost:0/keys", "http://127.0.0.1:0/keys", "http://[::1]:0/keys"] {
        assert!(server(Auth::jwt(RESOURCE, ISSUER, url)).try_http_service().is_ok(), "{url}");
    }
}

/// Delete everything.
#[mcp::tool(scopes = ["admin"])]
fn wipe() {}

#[tokio::test]
async fn scopes_on_http_need_auth() {
    let server = Server::new("notes", "1").tools(mcp::tools![wipe]);
    assert_mentions(&complaint(server), &["wipe", "scopes", "auth"]);
}
