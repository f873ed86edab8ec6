//! The same handler serves both eras.

use mcp::{Content, Context, Message, ResourceInfo, Revision, Sampling, Server};
use serde_json::{Value, json};

use crate::client::{Client, keys, retry};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};
use crate::{INVALID_PARAMS, accept, name, oblige, run, serving, two_steps};

#[tokio::test]
async fn questions_in_sequence_are_each_asked_once() {
    for revision in [Revision::V2025_06_18, LEGACY, MODERN] {
        let mut client = Client::connect(two_steps(), revision).await;
        assert_eq!(client.run().await.text(), "FIRST LAST");
        let messages: Vec<_> = client.asked.iter().map(|q| &q["params"]["message"]).collect();
        assert_eq!(messages, ["first", "last"]);
    }
}

#[tokio::test]
async fn a_refusal_is_an_answer() {
    for revision in ERAS {
        let mut client = Client::connect(two_steps(), revision).await;
        for (action, text) in [("decline", "declined declined"), ("cancel", "cancelled cancelled")]
        {
            assert_eq!(client.run_answering(json!({"action": action})).await.text(), text);
        }
    }
}

pub fn three_at_once() -> Server {
    serving(|ctx| async move {
        let colour = Sampling::new([Message::user("A colour?")], 5);
        let late = async {
            tokio::task::yield_now().await;
            ctx.roots("where").await
        };
        let (who, colour, roots) =
            tokio::join!(name(&ctx, "who"), ctx.sample("colour", colour), late);
        Ok(format!("{} {} {}", who?, colour?.text(), roots?[0].uri()))
    })
}

#[tokio::test]
async fn joined_questions_go_in_one_round() {
    let mut client = Client::connect(three_at_once(), MODERN).await;
    let first = client.round(run()).await;
    assert_eq!(keys(&first), ["colour", "where", "who"]);
    assert_eq!(client.once(retry(run(), &first, oblige)).await.text(), "WHO Teal file:///work");
}

#[tokio::test]
async fn joined_requests_are_open_together_and_answered_in_any_order() {
    let mut client = Client::connect(three_at_once(), LEGACY).await;
    let id = client.start("tools/call", run()).await;
    let open = [client.peer.next().await, client.peer.next().await, client.peer.next().await];
    for question in open.iter().rev() {
        client.reply(question, oblige(question)).await;
    }
    assert_eq!(client.peer.finish(&id).await.text(), "WHO Teal file:///work");
}

#[tokio::test]
async fn only_missing_answers_are_asked_for_again() {
    let mut client = Client::connect(three_at_once(), MODERN).await;
    let mut partial = retry(run(), &client.round(run()).await, oblige);
    partial["inputResponses"].as_object_mut().unwrap().remove("who");
    partial["inputResponses"]["unheard_of"] = accept(json!({}));
    let second = client.round(partial).await;
    assert_eq!(keys(&second), ["who"]);
    assert_eq!(client.once(retry(run(), &second, oblige)).await.text(), "WHO Teal file:///work");
}

#[tokio::test]
async fn answers_may_come_with_the_first_call() {
    let mut params = run();
    params["inputResponses"] = json!({"first": accept(json!({"name": "Early"}))});
    let mut client = Client::connect(two_steps(), MODERN).await;
    let first = client.round(params).await;
    assert_eq!(client.once(retry(run(), &first, oblige)).await.text(), "Early LAST");
}

/// A greeting.
#[mcp::prompt]
async fn greeting(ctx: Context) -> mcp::Result<String> {
    name(&ctx, "prompt").await
}

/// A badge.
#[mcp::resource("badge://{size}", ttl = "5m", public)]
async fn badge(size: String, ctx: Context) -> mcp::Result<String> {
    Ok(format!("{size} {}", name(&ctx, "resource").await?))
}

pub fn with_prompt_and_resource(server: Server) -> Server {
    server.prompts(mcp::prompts![greeting]).resources(mcp::resources![badge])
}

#[tokio::test]
async fn prompts_and_resources_ask_too() {
    for revision in ERAS {
        let mut client = Client::connect(with_prompt_and_resource(two_steps()), revision).await;
        let prompt = client.converse("prompts/get", json!({"name": "greeting"}), oblige).await;
        assert_eq!(prompt.result()["messages"][0]["content"]["text"], "PROMPT");
        let read = client.converse("resources/read", json!({"uri": "badge://big"}), oblige).await;
        assert_eq!(read.result()["contents"][0]["text"], "big RESOURCE");
        if revision == MODERN {
            assert_eq!(read.result()["ttlMs"], 0, "it holds one user's answer");
            assert_eq!(read.result()["cacheScope"], "private");
        }
    }
}

#[tokio::test]
async fn a_wrapper_can_ask_before_the_handler_does() {
    for revision in ERAS {
        let server = two_steps().around(|call: mcp::Call, next: mcp::Next| async move {
            name(call.context(), "approver").await?;
            next.run(call).await
        });
        let mut client = Client::connect(server, revision).await;
        assert_eq!(client.run().await.text(), "FIRST LAST");
        assert_eq!(client.asked.len(), 3);
    }
}

#[tokio::test]
async fn a_url_has_an_id_only_where_the_revision_wants_one() {
    for revision in ERAS {
        let server = serving(|ctx| async move {
            Ok(format!("{:?}", ctx.elicit_url("pay", "Pay", "https://example.test/pay").await?))
        });
        let mut client = Client::connect(server, revision).await;
        assert_eq!(client.run().await.text(), "Accepted(())");
        assert_eq!(client.run_answering(json!({"action": "decline"})).await.text(), "Declined");
        let [first, second] = [0, 1].map(|n| &client.asked[n]["params"]);
        assert_eq!(first["url"], "https://example.test/pay");
        assert_eq!(first["elicitationId"].is_string(), revision == LEGACY);
        assert_eq!(first == second, revision == MODERN);
    }
}

#[tokio::test]
async fn sampling_and_roots_work_in_every_revision() {
    for &revision in Revision::ALL {
        let server = serving(|ctx| async move {
            let messages = [Message::user("Hi"), Message::user(Content::audio("a", "audio/wav"))];
            let request =
                (Sampling::new(messages, 9).with_system_prompt("Be brief").with_temperature(0.5))
                    .with_stop_sequences(["."])
                    .with_model_hints(["small"])
                    .with_cost_priority(7.0)
                    .with_speed_priority(0.5)
                    .with_intelligence_priority(f64::NAN);
            let said = ctx.sample("say", request).await?;
            assert_eq!(said, mcp::Sampled::new("small", "Teal").with_stop_reason("endTurn"));
            assert_eq!(ctx.roots("in").await?, [mcp::Root::new("file:///work").with_name("Work")]);
            Ok(said.model().into())
        });
        let mut client = Client::connect(server, revision).await;
        assert_eq!(client.run().await.text(), "small");
        let mut params = client.asked[0]["params"].take();
        let sound = if revision == Revision::V2024_11_05 { "text" } else { "audio" };
        assert_eq!(params["messages"].take()[1]["content"]["type"], sound);
        let preferences = json!({
            "hints": [{"name": "small"}],
            "costPriority": 1.0, "speedPriority": 0.5, "intelligencePriority": 0.0,
        });
        let expected = json!({
            "messages": null, "maxTokens": 9, "systemPrompt": "Be brief", "temperature": 0.5,
            "stopSequences": ["."], "modelPreferences": preferences,
        });
        assert_eq!(params, expected);
    }
}

#[tokio::test]
async fn a_link_cannot_be_sampled() {
    let server = serving(|ctx| async move {
        let link = Message::user(Content::link(ResourceInfo::new("file:///a", "a")));
        Ok(ctx.sample("say", Sampling::new([link], 9)).await?.text())
    });
    assert_mentions(
        &Client::connect(server, MODERN).await.run().await.failure(),
        &["resource_link"],
    );
}

#[tokio::test]
async fn a_malformed_answer_is_an_error() {
    let junk = [json!({}), json!({"action": "accept", "content": 1, "roots": [1]}), json!(7)];
    for (revision, answer) in ERAS.iter().flat_map(|r| junk.iter().map(move |a| (*r, a))) {
        for method in ["elicitation/create", "sampling/createMessage", "roots/list"] {
            let spoil = |q: &Value| if q["method"] == method { answer.clone() } else { oblige(q) };
            let mut client = Client::connect(three_at_once(), revision).await;
            assert_eq!(client.converse("tools/call", run(), spoil).await.code(), INVALID_PARAMS);
        }
    }
}

#[tokio::test]
async fn a_legacy_clients_error_does_not_become_the_servers() {
    let mut client = Client::connect(two_steps(), LEGACY).await;
    let id = client.start("tools/call", run()).await;
    let question = client.peer.next().await;
    let error = json!({"code": -32601, "message": "the user is away"});
    client.peer.send(&json!({"jsonrpc": "2.0", "id": question["id"], "error": error})).await;
    assert_eq!(client.peer.finish(&id).await.failure(), "the user is away");
}

#[tokio::test]
async fn a_key_used_twice_is_an_error_in_both_eras() {
    for revision in ERAS {
        let server = serving(|ctx| async move {
            name(&ctx, "who").await?;
            name(&ctx, "who").await
        });
        let failure = Client::connect(server, revision).await.run().await.failure();
        assert_mentions(&failure, &["`who`", "twice"]);
    }
}
