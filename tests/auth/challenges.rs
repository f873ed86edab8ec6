//! What a client without a token learns: the challenge, and the metadata that it points to.

use http::Method;
use mcp::Auth;
use serde_json::json;

use crate::client::{Endpoint, empty, modern};
use crate::support::assert_mentions;
use crate::{ISSUER, METADATA_URL, RESOURCE, readable_tokens, server};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// Read the notes.
#[mcp::tool(scopes = ["read", "base"])]
fn read() {}

/// No test here presents a token to this, so its keys are never fetched.
fn jwt(resource: &str) -> Auth {
    Auth::jwt(resource, ISSUER, "http://127.0.0.1:0/keys")
}

#[tokio::test]
async fn a_request_without_a_bearer_token_is_challenged_without_an_error_code() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let post = |path| endpoint.to(Method::POST, path);
    for request in [
        modern(post("/mcp"), "server/discover", json!({})),
        modern(post("/mcp?access_token=user.first"), "tools/list", json!({})),
        modern(post("/mcp").header("authorization", "Basic user.first"), "tools/list", json!({})),
        empty(endpoint.to(Method::GET, "/mcp")),
        empty(endpoint.to(Method::DELETE, "/mcp")),
    ] {
        let reply = endpoint.send(request).await;
        assert_eq!(reply.status, 401, "{reply:?}");
        let challenge = format!("Bearer resource_metadata=\"{METADATA_URL}\"");
        assert_eq!(reply.header("www-authenticate"), challenge);
    }
}

#[tokio::test]
async fn a_malformed_authorization_header_is_a_bad_request() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let cases: [&[&[u8]]; 4] = [
        &[b"Bearer"],
        &[b"Bearer user.first and more"],
        &[b"Bearer user.\xff"],
        &[b"Bearer user.first", b"Bearer user.second"],
    ];
    for values in cases {
        let request = (values.iter())
            .fold(endpoint.to(Method::POST, "/mcp"), |r, value| r.header("authorization", *value));
        let reply = endpoint.send(modern(request, "tools/list", json!({}))).await;
        reply.assert_challenge(400, &["error=\"invalid_request\""]);
    }
}

#[tokio::test]
async fn the_scheme_may_be_in_any_case() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let request = endpoint.to(Method::POST, "/mcp").header("authorization", "bEARER  user.first");
    let reply = endpoint.send(modern(request, "tools/call", json!({ "name": "whoami" }))).await;
    assert_eq!(reply.caller()["subject"], "first");
}

#[tokio::test]
async fn the_metadata_needs_no_token_at_either_path() {
    let auth = jwt(RESOURCE).required_scopes(["base"]);
    let endpoint = Endpoint::serve(server(auth).tools(mcp::tools![read])).await;
    for path in [WELL_KNOWN, &format!("{WELL_KNOWN}/mcp")] {
        let reply = endpoint.send(empty(endpoint.to(Method::GET, path))).await;
        let expected = json!({
            "resource": RESOURCE,
            "authorization_servers": [ISSUER],
            "scopes_supported": ["base", "read"],
            "bearer_methods_supported": ["header"],
        });
        assert_eq!(reply.json(), expected);
        assert_eq!(reply.header("content-type"), "application/json");
    }
    let other = empty(endpoint.to(Method::GET, &format!("{WELL_KNOWN}/other")));
    assert_eq!(endpoint.send(other).await.status, 404);
}

#[tokio::test]
async fn the_author_can_choose_the_advertised_servers_and_scopes() {
    let servers = ["https://a.example.test", "https://b.example.test/tenant"];
    for auth in [jwt(RESOURCE), readable_tokens()] {
        let auth = servers.into_iter().fold(auth, Auth::authorization_server);
        let server = server(auth.scopes_supported(["base"])).tools(mcp::tools![read]);
        let endpoint = Endpoint::serve(server).await;
        let metadata = endpoint.send(empty(endpoint.to(Method::GET, WELL_KNOWN))).await.json();
        assert_eq!(metadata["authorization_servers"], json!(servers));
        assert_eq!(metadata["scopes_supported"], json!(["base"]));
    }
}

#[tokio::test]
async fn the_challenge_leads_to_the_metadata_of_any_resource_url() {
    let origin = "https://notes.example.test:8443";
    for (path, suffix) in [("", ""), ("/", ""), ("/a/b/", "/a/b/"), ("/a?team=1", "/a?team=1")] {
        let resource = format!("{origin}{path}");
        let endpoint = Endpoint::serve(server(jwt(&resource))).await;
        let location = format!("{WELL_KNOWN}{suffix}");
        let refusal = endpoint.send(empty(endpoint.to(Method::GET, "/mcp"))).await;
        assert_mentions(refusal.header("www-authenticate"), &[&format!("\"{origin}{location}\"")]);
        let metadata = endpoint.send(empty(endpoint.to(Method::GET, &location))).await.json();
        assert_eq!(metadata["resource"], resource);
    }
}

#[tokio::test]
async fn a_browser_can_preflight_and_read_the_challenge_and_the_metadata() {
    let origin = "https://app.example.test";
    let endpoint = Endpoint::serve(server(readable_tokens()).allow_origin(origin)).await;
    let from_page = |method, path| endpoint.to(method, path).header("origin", origin);

    for (path, method) in [("/mcp", "POST"), (WELL_KNOWN, "GET")] {
        let preflight = from_page(Method::OPTIONS, path)
            .header("access-control-request-method", method)
            .header("access-control-request-headers", "authorization");
        let reply = endpoint.send(empty(preflight)).await;
        assert_eq!(reply.status, 204, "{reply:?}");
        let allowed = reply.header("access-control-allow-headers").to_lowercase();
        assert_mentions(&allowed, &["authorization"]);
    }

    let refusal = endpoint.send(empty(from_page(Method::GET, "/mcp"))).await;
    refusal.assert_challenge(401, &[]);
    assert_eq!(refusal.header("access-control-allow-origin"), origin);
    let exposed = refusal.header("access-control-expose-headers").to_lowercase();
    assert_mentions(&exposed, &["www-authenticate"]);

    let metadata = endpoint.send(empty(from_page(Method::GET, WELL_KNOWN))).await;
    assert_eq!(metadata.json()["resource"], RESOURCE);
    assert_eq!(metadata.header("access-control-allow-origin"), origin);
}
