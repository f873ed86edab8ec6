//! A legacy session belongs to the caller who opened it.

use http::Method;
use serde_json::json;

use crate::client::{Endpoint, empty};
use crate::{readable_tokens, server};

#[tokio::test]
async fn to_another_caller_a_session_does_not_exist() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let session = endpoint.initialize("user.first").await;

    let foreign = endpoint.legacy("user.second", &session, "ping", json!({})).await;
    let unknown = endpoint.legacy("user.second", "no-such-session", "ping", json!({})).await;
    assert_eq!((foreign.status, foreign.body), (404, unknown.body));
    for method in [Method::GET, Method::DELETE] {
        let request = empty(endpoint.in_session(method, "user.second", &session));
        assert_eq!(endpoint.open(request).await.status(), 404);
    }

    let as_owner = |method| empty(endpoint.in_session(method, "user.first", &session));
    assert_eq!(endpoint.open(as_owner(Method::GET)).await.status(), 200);
    assert!(endpoint.open(as_owner(Method::DELETE)).await.status().is_success());
}

#[tokio::test]
async fn a_session_id_is_no_credential() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let session = endpoint.initialize("user.first").await;
    for method in [Method::POST, Method::GET, Method::DELETE] {
        let request = endpoint.to(method, "/mcp").header("mcp-session-id", &session);
        endpoint.send(empty(request)).await.assert_challenge(401, &[]);
    }
}

#[tokio::test]
async fn each_request_of_a_session_has_the_scopes_of_its_own_token() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let session = endpoint.initialize("user.first.read").await;
    for (token, scopes) in [("user.first.write", json!(["write"])), ("user.first", json!([]))] {
        let reply = endpoint.legacy(token, &session, "tools/call", json!({ "name": "whoami" }));
        assert_eq!(reply.await.caller()["scopes"], scopes);
    }
}
