//! Answering a server's questions.

use std::time::Duration;

use mcp::testing::Tester;
use mcp::{
    Answer, Client, ClientBuilder, Context, Elicitation, ErrorKind, Message, Revision, Root,
    Sampled, Sampling, Server,
};
use serde_json::{Value, json};

use crate::mock::{Mock, notification, settle, start, text};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};

const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// Ask for a name.
#[mcp::tool]
async fn ask(ctx: Context) -> mcp::Result<String> {
    let answer = ctx.elicit_schema("who", "Who?", form()["requestedSchema"].clone()).await?;
    Ok(answer.accepted().map_or("nobody".into(), |content| content["name"].to_string()))
}

/// Have the model say something about the first root.
#[mcp::tool]
async fn describe(ctx: Context) -> mcp::Result<String> {
    let roots = ctx.roots("roots").await?;
    let request =
        Sampling::new([Message::user(roots[0].uri())], 20).with_system_prompt("Be brief.");
    let reply = ctx.sample("reply", request).await?;
    Ok(format!("{}: {}", reply.model(), reply.text()))
}

fn server() -> Server {
    Server::new("curious", "1").tools(mcp::tools![ask, describe])
}

fn form() -> Value {
    json!({"message": "Who?", "requestedSchema": {"type": "object", "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "default": 30},
        "member": {"type": "boolean", "default": true},
    }}})
}

fn question(id: u32, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn asking(state: Option<&str>) -> Value {
    let questions = json!({"who": {"method": "elicitation/create", "params": form()}});
    let mut result = json!({"resultType": "input_required", "inputRequests": questions});
    result
        .as_object_mut()
        .unwrap()
        .extend(state.map(|state| ("requestState".into(), state.into())));
    result
}

fn answering(answer: Answer<Value>) -> ClientBuilder {
    Client::builder().on_elicit(move |_| std::future::ready(Ok(answer.clone())))
}

fn with_model(builder: ClientBuilder) -> ClientBuilder {
    builder.roots([Root::new("file:///sea").with_name("Sea")]).on_sample(
        |request: Sampling| async move {
            let said: Vec<_> =
                request.messages().iter().filter_map(|m| m.content().as_text()).collect();
            let reply = format!("{said:?} {:?} {}", request.system_prompt(), request.max_tokens());
            Ok(Sampled::new("echo", reply).with_stop_reason("endTurn"))
        },
    )
}

#[tokio::test(start_paused = true)]
async fn form_is_answered_in_every_revision_that_has_forms() {
    for revision in [Revision::V2025_06_18, LEGACY, MODERN] {
        let builder =
            Client::builder().revision(revision).on_elicit(|asked: Elicitation| async move {
                assert_eq!((asked.schema(), asked.url()), (Some(&form()["requestedSchema"]), None));
                Ok(Answer::Accepted(json!({"name": asked.message()})))
            });
        assert_eq!(Tester::with(builder, server()).await.call("ask", ()).await.text(), r#""Who?""#);
    }
}

#[tokio::test(start_paused = true)]
async fn sampling_and_roots_are_answered_in_every_revision() {
    for &revision in Revision::ALL {
        let tester = Tester::with(with_model(Client::builder().revision(revision)), server()).await;
        let expected = r#"echo: ["file:///sea"] Some("Be brief.") 20"#;
        assert_eq!(tester.call("describe", ()).await.text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_is_handled_is_declared_in_the_form_of_the_revision() {
    let all = || with_model(answering(Answer::Declined));
    let modes = json!({"form": {}, "url": {}});
    for (builder, revision, expected) in [
        (Client::builder(), LEGACY, json!({})),
        (
            Client::builder(),
            MODERN,
            json!({"extensions": {"io.modelcontextprotocol/tasks": {}, "mcp-runtime/job": {}}}),
        ),
        (Client::builder().without_tasks().roots([]), MODERN, json!({"roots": {}})),
        (all(), Revision::V2025_03_26, json!({"roots": {}, "sampling": {}})),
        (answering(Answer::Declined), Revision::V2025_06_18, json!({"elicitation": {}})),
        (answering(Answer::Declined), LEGACY, json!({"elicitation": modes})),
        (all().without_tasks(), MODERN, json!({"roots": {}, "sampling": {}, "elicitation": modes})),
    ] {
        let (_client, mock) = Mock::connect(builder.revision(revision), revision).await;
        let params = &mock.opening[0]["params"];
        assert_eq!(params.get("capabilities").unwrap_or(&params["_meta"][CAPABILITIES]), &expected);
    }
}

#[tokio::test(start_paused = true)]
async fn accepted_form_gets_its_defaults_and_nothing_else_has_content() {
    let link = json!({"mode": "url", "message": "Pay", "url": "https://pay.example.test", "elicitationId": "e"});
    let given = json!({"name": null, "member": false});
    let filled = json!({"action": "accept", "content": {"age": 30, "member": false}});
    for (answer, params, expected) in [
        (Answer::Accepted(given.clone()), form(), filled),
        (Answer::Accepted(given), link, json!({"action": "accept"})),
        (Answer::Declined, form(), json!({"action": "decline"})),
        (Answer::Cancelled, form(), json!({"action": "cancel"})),
    ] {
        let (_client, mut mock) = Mock::connect(answering(answer), LEGACY).await;
        mock.send(question(1, "elicitation/create", params)).await;
        assert_eq!(mock.next().await["result"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn malformed_question_is_refused_as_invalid() {
    let (_client, mut mock) = Mock::connect(with_model(answering(Answer::Declined)), LEGACY).await;
    for (method, params) in [
        ("elicitation/create", json!({"message": "Who?"})),
        ("elicitation/create", json!({"mode": "voice", "message": "Who?"})),
        ("sampling/createMessage", json!({"messages": [7], "maxTokens": 5})),
        ("sampling/createMessage", json!({"messages": [], "maxTokens": 5, "tools": []})),
    ] {
        mock.send(question(1, method, params)).await;
        assert_eq!(mock.next().await["error"]["code"], -32602);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_has_a_new_id_the_answers_and_exactly_the_latest_state() {
    let (client, mut mock) = Mock::connect(answering(Answer::Declined), MODERN).await;
    let call = start(client.call("t", json!({"x": 1})));
    let first = mock.serve("tools/call", asking(Some("é \"1\""))).await;
    let second = mock.serve("tools/call", asking(None)).await;
    let third = mock.serve("tools/call", text("done")).await;
    assert_eq!(call.await.unwrap().unwrap().text(), "done");
    assert!(first["id"] != second["id"] && second["id"] != third["id"]);
    assert_eq!(second["params"]["requestState"], "é \"1\"");
    assert_eq!(third["params"].get("requestState"), None);
    assert_eq!(third["params"]["inputResponses"], json!({"who": {"action": "decline"}}));
    assert_eq!(third["params"]["arguments"], json!({"x": 1}));
}

#[tokio::test(start_paused = true)]
async fn server_that_never_stops_asking_or_asks_the_undeclared_fails_the_call() {
    for (builder, kind) in [
        (answering(Answer::Declined), ErrorKind::Protocol),
        (Client::builder(), ErrorKind::Unsupported),
    ] {
        let (client, mut mock) = Mock::connect(builder, MODERN).await;
        let asking = async {
            for _ in 0..1000 {
                mock.serve("tools/call", asking(None)).await;
            }
        };
        tokio::select! {
            outcome = client.call("t", ()).into_future() => assert_eq!(outcome.unwrap_err().kind(), kind),
            () = asking => panic!("the client never stops"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn time_that_the_user_takes_is_not_idle_but_counts_overall() {
    for revision in ERAS {
        let builder = Client::builder().revision(revision).on_elicit(|_| async {
            tokio::time::sleep(Duration::from_secs(200)).await;
            Ok(Answer::Declined)
        });
        let client = builder.connect_server(server()).await.unwrap();
        assert_eq!(client.call("ask", ()).await.unwrap().text(), "nobody");
        let hurried = client.call("ask", ()).timeout(Duration::from_secs(100)).await;
        assert_eq!(hurried.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_or_panicking_handler_fails_only_its_call_and_keeps_its_reason_from_the_server() {
    for panics in [false, true] {
        let builder = Client::builder().on_elicit(move |_| async move {
            assert!(!panics, "in the handler");
            mcp::bail!("the key hunter2 was refused")
        });
        let client = builder.clone().connect_server(server()).await.unwrap();
        let error = client.call("ask", ()).await.unwrap_err();
        assert_mentions(&error.to_string(), &[if panics { "panicked" } else { "hunter2" }]);
        assert_eq!(client.list_tools().await.unwrap().len(), 2);

        let (_client, mut mock) = Mock::connect(builder, LEGACY).await;
        mock.send(question(1, "elicitation/create", form())).await;
        let refusal = mock.next().await;
        assert_eq!(refusal["error"]["code"], -32603);
        assert!(!refusal.to_string().contains("hunter2"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn withdrawn_question_is_not_answered() {
    let builder = Client::builder().on_elicit(|_| async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(Answer::Declined)
    });
    let (_client, mut mock) = Mock::connect(builder, LEGACY).await;
    mock.send(question(1, "elicitation/create", form())).await;
    mock.send(question(2, "elicitation/create", form())).await;
    settle().await;
    mock.send(notification("notifications/cancelled", json!({"requestId": 1}))).await;
    assert_eq!(mock.next().await["id"], 2);
    assert_eq!(mock.next_within(Duration::from_secs(60)).await, None);
}

#[tokio::test(start_paused = true)]
async fn answers_that_the_server_does_not_read_are_bounded() {
    let builder = Client::builder().roots([Root::new(format!("file:///{}", "x".repeat(64 << 10)))]);
    let (client, mut mock) = Mock::connect(builder, LEGACY).await;
    for id in 0..1500 {
        mock.send(json!({"jsonrpc": "2.0", "id": id, "method": "roots/list"})).await;
        settle().await;
    }
    assert!(client.drops().total() > 0);
}
