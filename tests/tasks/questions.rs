//! Questions that wait for `tasks/update`.

use serde_json::{Value, json};

use crate::fixtures::server;
use crate::harness::{EXTENSION, Follower, accept, eventually, run, text_of};
use crate::support::assert_mentions;

fn named(name: &str) -> Value {
    accept(json!({"name": name}))
}

fn keys(task: &Value) -> Vec<&str> {
    task["inputRequests"].as_object().into_iter().flatten().map(|(key, _)| &**key).collect()
}

async fn until_asked(client: &Follower, id: &str, wanted: &[&str]) {
    eventually("it asks", async || keys(&client.get(id).await) == wanted).await;
}

#[test]
fn the_handler_waits_for_each_answer_and_runs_once() {
    run(async {
        let (server, gate) = server();
        let client = Follower::of(server);
        let id = client.start("ask", json!({})).await;
        client.update(&id, json!({"first": named("Early")})).await;
        gate.open();
        let task = client.until(&id, "status", "input_required").await;
        assert_eq!(task["inputRequests"]["first"]["method"], "elicitation/create");
        assert_eq!(task["inputRequests"]["first"]["params"]["message"], "Who?");
        client.update(&id, json!({"first": named("Ada"), "second": named("Early")})).await;
        client.update(&id, json!({"first": named("Late")})).await;
        until_asked(&client, &id, &["second"]).await;
        client.update(&id, json!({"second": {"action": "decline"}})).await;
        let done = client.until(&id, "status", "completed").await;
        assert_eq!((text_of(&done), keys(&done).len(), gate.entries()), ("Ada then nobody", 0, 1));
    });
}

#[test]
fn questions_that_are_asked_together_can_be_answered_apart() {
    run(async {
        let client = Follower::of(server().0);
        let id = client.start("ask_both", json!({})).await;
        until_asked(&client, &id, &["first", "second"]).await;
        client.update(&id, json!({"second": named("Grace")})).await;
        let task = client.get(&id).await;
        assert_eq!((&task["status"], keys(&task)), (&json!("input_required"), vec!["first"]));
        client.update(&id, json!({"first": named("Ada")})).await;
        assert_eq!(text_of(&client.until(&id, "status", "completed").await), "Ada and Grace");
    });
}

#[test]
fn a_question_that_is_dropped_or_cancelled_is_withdrawn() {
    run(async {
        let (server, gate) = server();
        let client = Follower::of(server);
        let id = client.start("impatient", json!({})).await;
        client.until(&id, "status", "input_required").await;
        gate.open();
        assert!(keys(&client.until(&id, "status", "working").await).is_empty());

        let id = client.start("ask_both", json!({})).await;
        client.until(&id, "status", "input_required").await;
        client.cancel(&id).await;
        assert!(keys(&client.until(&id, "status", "cancelled").await).is_empty());
    });
}

#[test]
fn an_unfit_answer_or_a_missing_capability_fails_the_task() {
    run(async {
        let mut client = Follower::of(server().0);
        let id = client.start("ask_both", json!({})).await;
        until_asked(&client, &id, &["first", "second"]).await;
        client.update(&id, json!({"first": 7})).await;
        let task = client.until(&id, "status", "failed").await;
        assert_eq!(task["error"]["code"], -32602);
        assert_mentions(&task["error"].to_string(), &["`first`"]);

        client.0.capabilities = json!({"extensions": {EXTENSION: {}}});
        let id = client.start("ask_both", json!({})).await;
        assert_eq!(client.until(&id, "status", "failed").await["error"]["code"], -32021);
    });
}

#[test]
fn a_deferred_tool_asks_in_rounds_until_it_starts_its_task() {
    run(async {
        let client = Follower::of(server().0);
        assert_eq!(client.0.call("later", json!({"quick": true})).await.text(), "at once");
        let mut call = json!({"name": "later", "arguments": {"quick": false}});
        let round = client.0.result("tools/call", call.clone()).await;
        assert_eq!((&round["resultType"], keys(&round)), (&json!("input_required"), vec!["first"]));
        call["requestState"] = round["requestState"].clone();
        call["inputResponses"] = json!({"first": named("Ada")});
        let created = client.0.result("tools/call", call).await;
        assert!(created.get("requestState").is_none() && keys(&created).is_empty());
        let id = created["taskId"].as_str().unwrap();
        until_asked(&client, id, &["second"]).await;
        client.update(id, json!({"second": named("Grace")})).await;
        assert_eq!(text_of(&client.until(id, "status", "completed").await), "Ada then Grace");
    });
}

#[test]
fn a_deferred_tool_stays_a_call_for_other_clients() {
    run(async {
        let mut client = Follower::of(server().0);
        client.0.capabilities = json!({"elicitation": {}});
        let answers = json!({"first": named("Ada"), "second": named("Grace")});
        let call =
            json!({"name": "later", "arguments": {"quick": false}, "inputResponses": answers});
        assert_eq!(client.0.request("tools/call", call).await.text(), "Ada then Grace");
    });
}

#[test]
fn a_question_that_is_open_at_the_start_moves_into_the_task() {
    run(async {
        let client = Follower::of(server().0);
        let id = client.start("together", json!({})).await;
        until_asked(&client, &id, &["first"]).await;
        client.update(&id, json!({"first": named("Ada")})).await;
        assert_eq!(text_of(&client.until(&id, "status", "completed").await), "Ada");
    });
}
