//! What the sealed state is good for, and what it is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use mcp::{ErrorKind, Server, Tool};
use serde_json::{Value, json};

use crate::asking::with_prompt_and_resource;
use crate::client::{Client, keys, retry};
use crate::support::{MODERN, Transcript, assert_mentions};
use crate::{INVALID_PARAMS, accept, name, oblige, run, serving, two_steps};

#[track_caller]
pub fn assert_refused(transcript: &Transcript, why: &str) {
    assert_eq!(transcript.code(), INVALID_PARAMS);
    assert_mentions(transcript.error()["message"].as_str().unwrap(), &[why]);
}

/// Makes a first call, and returns the params of its retry.
async fn begun(server: Server) -> (Client, Value) {
    let mut client = Client::connect(server, MODERN).await;
    let params = retry(run(), &client.round(run()).await, oblige);
    (client, params)
}

#[tokio::test]
async fn any_change_to_the_state_is_refused() {
    let (mut client, mut params) = begun(two_steps()).await;
    let state = params["requestState"].as_str().unwrap().to_owned();
    let changed = (0..state.len()).map(|at| {
        let other = if state[at..].starts_with('A') { 'B' } else { 'A' };
        format!("{}{other}{}", &state[..at], &state[at + 1..])
    });
    for spoilt in changed.chain([format!("{state}A"), state[..20].into(), "é".into(), "".into()]) {
        params["requestState"] = spoilt.into();
        assert_refused(&client.once(params.clone()).await, "was not issued");
    }
    params["requestState"] = state.into();
    assert_eq!(keys(&client.round(params).await), ["last"]);
}

#[tokio::test]
async fn members_of_the_wrong_type_are_refused() {
    let mut client = Client::connect(two_steps(), MODERN).await;
    for member in ["requestState", "inputResponses"] {
        let mut params = run();
        params[member] = json!([]);
        assert_refused(&client.once(params).await, member);
    }
}

#[tokio::test]
async fn state_expires() {
    let (mut client, params) = begun(two_steps().state_lifetime(Duration::ZERO)).await;
    assert_refused(&client.once(params).await, "expired");
    let (mut client, params) = begun(two_steps().state_lifetime(Duration::MAX)).await;
    assert_eq!(keys(&client.round(params).await), ["last"]);
}

#[tokio::test]
async fn state_belongs_to_one_call() {
    let other =
        |name| Tool::new(name, "Another.", json!({"type": "object"}), |_, _| async { Ok("") });
    let server = with_prompt_and_resource(two_steps()).tools([other("walk"), other("greeting")]);
    let (mut client, params) = begun(server).await;
    for (member, value) in [("name", json!("walk")), ("arguments", json!({"force": true}))] {
        let mut params = params.clone();
        params[member] = value;
        assert_refused(&client.once(params).await, "was not issued");
    }
    for (method, first, next_method, next) in [
        ("prompts/get", json!({"name": "greeting"}), "tools/call", json!({"name": "greeting"})),
        (
            "resources/read",
            json!({"uri": "badge://a"}),
            "resources/read",
            json!({"uri": "badge://b"}),
        ),
    ] {
        let id = client.start(method, first).await;
        let asked = client.peer.finish(&id).await;
        let id = client.start(next_method, retry(next, asked.result(), oblige)).await;
        assert_refused(&client.peer.finish(&id).await, "was not issued");
    }
}

#[tokio::test]
async fn keys_rotate_and_replicas_continue_each_others_calls() {
    let (old, new) = ([1; 32], [2; 32]);
    let replica = async |keys: &[[u8; 32]], params: Value| {
        Client::connect(two_steps().state_keys(keys.to_vec()), MODERN).await.once(params).await
    };
    let second = retry(run(), replica(&[old], run()).await.result(), oblige);
    assert_refused(&replica(&[new], second.clone()).await, "was not issued");
    let third = retry(run(), replica(&[new, old], second).await.result(), oblige);
    assert_refused(&replica(&[old], third.clone()).await, "was not issued");
    assert_eq!(replica(&[new], third).await.text(), "FIRST LAST");
}

#[tokio::test]
async fn an_empty_list_of_keys_is_a_setup_error() {
    let serving = two_steps().state_keys([]).serve_io(tokio::io::empty(), tokio::io::sink());
    assert_eq!(serving.await.unwrap_err().kind(), ErrorKind::Setup);
}

#[tokio::test]
async fn a_question_that_has_changed_is_asked_again() {
    let files = Arc::new(AtomicU32::new(14));
    let counted = files.clone();
    let server = serving(move |ctx| {
        let message = format!("Delete {} files?", counted.load(SeqCst));
        async move {
            let signed = ctx.elicit::<crate::Name>("confirm", message).await?.accepted();
            Ok(format!("{} {}", signed.unwrap().name, name(&ctx, "witness").await?))
        }
    });
    let (mut client, params) = begun(server).await;
    // First the fresh answer is void, and then one that the state holds.
    files.store(400, SeqCst);
    let again = client.round(params).await;
    assert_eq!(again["inputRequests"]["confirm"]["params"]["message"], "Delete 400 files?");
    let witness = client.round(retry(run(), &again, oblige)).await;
    assert_eq!(keys(&witness), ["witness"]);
    files.store(9, SeqCst);
    let again = client.round(retry(run(), &witness, oblige)).await;
    assert_eq!(client.once(retry(run(), &again, oblige)).await.text(), "DELETE 9 FILES? WITNESS");
}

#[tokio::test]
async fn a_retry_can_neither_answer_ahead_nor_revise() {
    let (mut client, mut params) = begun(two_steps()).await;
    params["inputResponses"]["last"] = accept(json!({"name": "Ahead"}));
    let mut params = retry(run(), &client.round(params).await, oblige);
    params["inputResponses"]["first"] = accept(json!({"name": "Revised"}));
    assert_eq!(client.once(params).await.text(), "FIRST LAST");
}

/// The fixture was sealed with libsodium, from the manual's description. Never regenerate it: a
/// rolling upgrade needs every release to open it.
#[tokio::test]
async fn a_state_of_version_1_still_opens() {
    let server = serving(|ctx| async move {
        let quote = ctx.remember("quote", async { 0 }).await?;
        Ok(format!("{quote} {} {}", name(&ctx, "first").await?, name(&ctx, "last").await?))
    });
    let params = json!({
        "name": "run",
        "arguments": {"b": [{"y": 1, "x": "é"}], "a": true},
        "requestState": include_str!("state-v1.txt").trim(),
        "inputResponses": {"last": accept(json!({"name": "Fresh"}))},
    });
    let mut client = Client::connect(server.state_keys([[7; 32]]), MODERN).await;
    assert_eq!(client.once(params).await.text(), "42 Sealed Fresh");
}
