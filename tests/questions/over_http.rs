//! The same handlers over HTTP, where callers differ.

use mcp::{Auth, Caller, Revision};
use serde_json::json;

use crate::asking::three_at_once;
use crate::client::{everything, keys, retry};
use crate::state::assert_refused;
use crate::support::{LEGACY, MODERN};
use crate::web::{Client, Endpoint};
use crate::{accept, oblige, run, two_steps};

async fn connect(endpoint: &Endpoint, revision: Revision) -> Client {
    let mut client = endpoint.client(revision);
    client.capabilities = everything();
    client.greet().await;
    client
}

#[tokio::test]
async fn a_modern_client_answers_in_its_next_post() {
    let (endpoint, _serving) = Endpoint::listen(three_at_once()).await;
    let client = connect(&endpoint, MODERN).await;
    let first = client.result("tools/call", run()).await;
    assert_eq!(keys(&first), ["colour", "where", "who"]);
    let done = client.request("tools/call", retry(run(), &first, oblige)).await;
    assert_eq!(done.text(), "WHO Teal file:///work");
}

#[tokio::test]
async fn a_legacy_client_is_asked_on_the_calls_stream_and_no_other_session_can_answer() {
    let (endpoint, _serving) = Endpoint::listen(two_steps()).await;
    let (client, other) = (connect(&endpoint, LEGACY).await, connect(&endpoint, LEGACY).await);
    let mut stream = client.draft("tools/call", run()).send().await;
    for _ in 0..2 {
        let question = stream.next().await;
        other.answer(&question["id"], accept(json!({"name": "Other"}))).await;
        assert_eq!(client.answer(&question["id"], oblige(&question)).await.status, 202);
    }
    assert_eq!(stream.finish().await.text(), "FIRST LAST");
}

#[tokio::test]
async fn a_missing_capability_is_a_bad_request() {
    let client = Endpoint::in_process(two_steps()).connect(MODERN).await;
    let reply = client.draft("tools/call", run()).send().await;
    assert_eq!(reply.status, 400);
    assert_eq!(reply.finish().await.code(), -32021);
}

#[tokio::test]
async fn state_from_another_caller_is_refused() {
    let auth = Auth::verifier("http://127.0.0.1/mcp", |token: String| async move {
        Ok(Caller::new(token.trim_end_matches("-renewed")))
    });
    let mut client = Endpoint::in_process(two_steps().auth(auth)).client(MODERN);
    client.capabilities = everything();
    client.set_header("authorization", "Bearer owner");
    let params = retry(run(), &client.result("tools/call", run()).await, oblige);

    client.set_header("authorization", "Bearer stranger");
    assert_refused(&client.request("tools/call", params.clone()).await, "was not issued");
    client.set_header("authorization", "Bearer owner-renewed");
    assert_eq!(keys(&client.result("tools/call", params).await), ["last"]);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_client_that_vanishes_under_a_question_frees_its_session_and_its_slot() {
    let (kinds, mut kind) = tokio::sync::mpsc::unbounded_channel();
    let server = crate::serving(move |ctx| {
        let kinds = kinds.clone();
        async move {
            kinds.send(ctx.roots("where").await.unwrap_err().kind())?;
            Ok(String::new())
        }
    });
    let minute = std::time::Duration::from_secs(60);
    let server = server.session_idle_timeout(minute).max_sessions(1).max_in_flight(1);
    let endpoint = Endpoint::in_process(server);
    let gone = connect(&endpoint, LEGACY).await;
    let mut stream = gone.draft("tools/call", run()).send().await;
    stream.next().await;
    // A person may take long to answer, so an open stream keeps the question open.
    tokio::time::sleep(minute * 10).await;
    assert!(kind.is_empty());
    drop(stream);
    tokio::time::sleep(minute * 2).await;
    assert_eq!(kind.try_recv(), Ok(mcp::ErrorKind::Connection));

    let next = connect(&endpoint, LEGACY).await;
    assert_eq!(next.draft("tools/call", run()).send().await.next().await["method"], "roots/list");
    assert_eq!(gone.draft("ping", json!({})).send().await.status, 404);
}
