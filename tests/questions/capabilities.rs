//! A client is asked only what it has declared.

use mcp::{Context, ErrorKind, Message, Revision, Sampling, Server};
use serde_json::{Value, json};

use crate::asking::with_prompt_and_resource;
use crate::client::{Client, everything};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};
use crate::{Name, name, oblige, serving, two_steps};

/// Tries each kind of question, and lists those that were answered.
fn survey() -> Server {
    serving(|ctx| async move {
        let outcomes = [
            ("form", ctx.elicit::<Name>("a", "Who?").await.map(drop)),
            ("url", ctx.elicit_url("b", "Go", "https://example.test").await.map(drop)),
            ("model", ctx.sample("c", Sampling::new([Message::user("Hi")], 1)).await.map(drop)),
            ("roots", ctx.roots("d").await.map(drop)),
        ];
        let mut answered = Vec::new();
        for (kind, outcome) in outcomes {
            match outcome {
                Ok(()) => answered.push(kind),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Unsupported),
            }
        }
        Ok(answered.join(" "))
    })
}

async fn answered(capabilities: Value, revision: Revision) -> String {
    let mut client = Client::declaring(capabilities, survey(), revision).await;
    let answered = client.run().await.text();
    assert_eq!(client.asked.len(), answered.split_whitespace().count());
    answered
}

#[tokio::test]
async fn a_handler_can_do_without_what_is_not_declared() {
    for revision in ERAS {
        for (capabilities, expected) in [
            (json!({}), ""),
            (json!({"elicitation": {}}), "form"),
            (json!({"elicitation": {"url": {}}}), "url"),
            (json!({"sampling": {}, "elicitation": null}), "model"),
            (json!({"roots": {}}), "roots"),
            (everything(), "form url model roots"),
        ] {
            assert_eq!(answered(capabilities, revision).await, expected);
        }
    }
}

#[tokio::test]
async fn a_revision_is_not_asked_what_it_lacks() {
    assert_eq!(answered(everything(), Revision::V2025_03_26).await, "model roots");
    assert_eq!(answered(everything(), Revision::V2025_06_18).await, "form model roots");
}

#[tokio::test]
async fn unhandled_it_names_the_capability_to_a_modern_client() {
    let refused = Client::declaring(json!({}), two_steps(), MODERN).await.run().await;
    assert_eq!(refused.code(), -32021);
    assert_eq!(
        refused.error()["data"],
        json!({"requiredCapabilities": {"elicitation": {"form": {}}}})
    );
}

#[tokio::test]
async fn unhandled_it_is_an_ordinary_failure_for_a_legacy_client() {
    let server = with_prompt_and_resource(two_steps());
    let mut client = Client::declaring(json!({}), server, LEGACY).await;
    assert_mentions(&client.run().await.failure(), &["elicitation"]);
    let prompt = client.converse("prompts/get", json!({"name": "greeting"}), oblige).await;
    assert_eq!(prompt.code(), -32603);
}

async fn suggest(completion: &mcp::Completion) -> mcp::Result<Vec<String>> {
    Ok(vec![name(completion.context(), "who").await?])
}

/// A letter.
#[mcp::prompt]
fn letter(#[arg(complete = suggest)] to: String) -> String {
    to
}

#[tokio::test]
async fn a_completion_cannot_ask() {
    for revision in ERAS {
        let mut client =
            Client::connect(two_steps().prompts(mcp::prompts![letter]), revision).await;
        let params = json!({
            "ref": {"type": "ref/prompt", "name": "letter"},
            "argument": {"name": "to", "value": ""},
        });
        let refused = client.converse("completion/complete", params, oblige).await;
        assert_mentions(&refused.error().to_string(), &["only a tool, prompt or resource"]);
    }
}

#[tokio::test]
async fn a_detached_context_has_nobody_to_ask_but_runs_remembered_work() {
    let ctx = Context::detached();
    assert_eq!(ctx.roots("where").await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(ctx.remember("sum", async { 1 + 2 }).await.unwrap(), 3);
}
