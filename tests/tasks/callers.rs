//! A task belongs to its caller.

use mcp::{Auth, Caller, Server};
use serde_json::json;

use crate::fixtures::{guarded, server};
use crate::harness::{Follower, run};
use crate::listening::listen;
use crate::support::assert_mentions;
use crate::web::Endpoint;

/// A token is a subject and its scopes, joined by dots.
fn protected(server: Server) -> Endpoint {
    let server = server.tools(mcp::tools![guarded]);
    Endpoint::in_process(server.auth(Auth::verifier(
        "http://localhost/mcp",
        |token: String| async move {
            let mut parts = token.split('.');
            Ok(Caller::new(parts.next().unwrap()).with_scopes(parts))
        },
    )))
}

fn holding(endpoint: &Endpoint, token: &str) -> Follower {
    let mut client = Follower::at(endpoint);
    client.0.set_header("authorization", &format!("Bearer {token}"));
    client
}

async fn assert_cannot_listen(client: &Follower, id: &str) {
    let ack = listen(client, json!({"taskIds": [id]})).await.next().await;
    assert_eq!(ack["params"]["notifications"], json!({"taskIds": []}));
}

#[test]
fn to_another_caller_it_does_not_exist() {
    run(async {
        let endpoint = protected(server().0);
        let id = holding(&endpoint, "ada.old").start("wait", json!({})).await;
        let (other, never) = (holding(&endpoint, "grace.jobs"), "0".repeat(32));
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            let hidden = other.request(method, &id, json!({})).await.error().to_string();
            let missing = other.request(method, &never, json!({})).await.error().to_string();
            assert_eq!(hidden.replace(&id, &never), missing);
        }
        assert_cannot_listen(&other, &id).await;
        assert_eq!(holding(&endpoint, "ada.new").get(&id).await["status"], "working");
    });
}

#[test]
fn each_request_needs_the_tools_scopes() {
    run(async {
        let endpoint = protected(server().0);
        let (full, narrow) = (holding(&endpoint, "ada.jobs"), holding(&endpoint, "ada.other"));
        assert_eq!(narrow.0.draft_call("guarded", json!({})).send().await.status, 403);
        let id = full.start("guarded", json!({})).await;
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            let reply = narrow.draft(method, &id, json!({})).send().await;
            assert_eq!(reply.status, 403);
            let challenge = reply.header("www-authenticate").unwrap();
            assert_mentions(challenge, &["insufficient_scope", "jobs"]);
        }
        assert_cannot_listen(&narrow, &id).await;
        assert_eq!(full.get(&id).await["status"], "working");
    });
}
