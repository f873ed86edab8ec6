//! What the client makes of unusual and broken messages.
//!
//! `.ci/run` also runs these with serde_json's `arbitrary_precision` and `preserve_order`.

use mcp::{Client, Error, ErrorKind, Revision, ToolOutput};
use serde_json::{Value, json};

use crate::fixtures::Seen;
use crate::mock::{Mock, progress, start, text};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};

async fn call_answered_with(revision: Revision, result: Value) -> Result<ToolOutput, Error> {
    let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
    let call = start(client.call("t", ()));
    mock.serve("tools/call", result).await;
    call.await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn fractions_strange_audiences_and_unknown_content_are_kept() {
    for revision in ERAS {
        let result = json!({
            "content": [
                {"type": "text", "text": "hi", "annotations": {"priority": 0.25, "audience": ["robot"]}},
                {"type": "hologram", "depth": 1.5},
            ],
            "structuredContent": {"ratio": 0.125},
            "_meta": {"acme/cost": 0.5},
        });
        let output = call_answered_with(revision, result).await.unwrap();
        let [known, unknown] = output.content() else { panic!("{output:?}") };
        assert_eq!(known.priority(), Some(0.25));
        assert_eq!(known.audience().collect::<Vec<_>>(), ["robot"]);
        assert_eq!((unknown.kind(), unknown.get("depth")), ("hologram", Some(&json!(1.5))));
        assert_eq!(output.structured::<Value>().unwrap(), json!({"ratio": 0.125}));
        assert_eq!(output.meta("acme/cost"), Some(&json!(0.5)));
    }
}

#[tokio::test(start_paused = true)]
async fn fractional_progress_is_read() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let seen = Seen::new();
    let call = start(client.call("t", ()).on_progress(seen.keep(|p: mcp::Progress| p.percent())));
    let request = mock.expect("tools/call").await;
    let mut report = progress(&request, 0);
    (report["params"]["progress"], report["params"]["total"]) = (json!(0.125), json!(0.5));
    mock.send(report).await;
    mock.reply(&request, text("")).await;
    call.await.unwrap().unwrap();
    assert_eq!(seen.take(), [Some(25.0)]);
}

#[tokio::test(start_paused = true)]
async fn true_is_a_schema_and_one_bad_tool_does_not_sink_its_list() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        let schema = json!({"type": "object", "properties": {"data": true}});
        let list = json!({"tools": [
            {"name": "any", "inputSchema": schema},
            42,
            {"name": 7, "inputSchema": "none"},
            {"name": "good", "inputSchema": {"type": "object"}, "acme": 1},
        ]});
        let (tools, _) = tokio::join!(client.list_tools(), mock.serve("tools/list", list));
        let tools = tools.unwrap();
        assert_eq!(tools.iter().map(|tool| tool.name()).collect::<Vec<_>>(), ["any", "good"]);
        assert_eq!((tools[0].input_schema(), tools[1].get("acme")), (&schema, Some(&json!(1))));
    }
}

#[tokio::test(start_paused = true)]
async fn result_of_the_wrong_shape_is_a_protocol_error() {
    let unknown_type = json!({"resultType": "someday", "content": []});
    let no_questions = json!({"resultType": "input_required"});
    for result in [json!(5), json!([]), json!({"content": "x"}), unknown_type, no_questions] {
        let error = call_answered_with(MODERN, result.clone()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{result}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn error_keeps_its_code_and_data() {
    let (client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    let call = start(client.call("t", ()));
    let request = mock.expect("tools/call").await;
    mock.refuse(&request, 4001, json!({"wait": 1.5})).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Application, Some(4001)));
    assert_eq!(error.data(), Some(&json!({"wait": 1.5})));
}

#[tokio::test(start_paused = true)]
async fn lines_that_are_no_messages_are_skipped() {
    let (client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    let call = start(client.call("t", ()));
    let request = mock.expect("tools/call").await;
    let deep = "[".repeat(10_000);
    let noise = ["Listening!", "", "{oops", "null", "[]", "{}", r#"{"id":null,"error":3}"#, &deep];
    mock.send_raw(&(noise.join("\r\n") + "\n")).await;
    mock.reply(&request, text("fine")).await;
    assert_eq!(call.await.unwrap().unwrap().text(), "fine");
}

#[tokio::test(start_paused = true)]
async fn batch_is_read_in_order() {
    let (client, mut mock) = Mock::connect(Client::builder(), Revision::V2025_03_26).await;
    let seen = Seen::new();
    let call = start(client.call("t", ()).on_progress(seen.keep(|p: mcp::Progress| p.done())));
    let request = mock.expect("tools/call").await;
    mock.send(json!([progress(&request, 1), mock.response(&request, text("both"))])).await;
    assert_eq!(call.await.unwrap().unwrap().text(), "both");
    assert_eq!(seen.take(), [1.0]);
}

#[tokio::test(start_paused = true)]
async fn oversized_result_fails_its_call_at_once_and_the_connection_goes_on() {
    let (client, mut mock) = Mock::connect(Client::builder().max_message_size(1000), LEGACY).await;
    let call = start(client.call("t", ()));
    mock.serve("tools/call", text(&"x".repeat(5000))).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert_mentions(&error.to_string(), &["max_message_size"]);
    let call = start(client.call("t", ()));
    mock.serve("tools/call", text("small")).await;
    assert_eq!(call.await.unwrap().unwrap().text(), "small");
}

#[tokio::test(start_paused = true)]
async fn oversized_result_finds_its_call_by_an_id_that_comes_last() {
    let (client, mut mock) = Mock::connect(Client::builder().max_message_size(1000), LEGACY).await;
    for size in [5000, (64 << 10) - 40, 500_000] {
        let call = start(client.call("t", ()));
        let id = mock.expect("tools/call").await["id"].clone();
        let result = format!(r#"{{"text":"{}","id":999}}"#, "x".repeat(size));
        mock.send_raw(&format!("{{\"result\":{result},\"jsonrpc\":\"2.0\",\"id\":{id}}}\r\n"))
            .await;
        assert_mentions(&call.await.unwrap().unwrap_err().to_string(), &["max_message_size"]);
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_surrogate_pair_costs_neither_a_result_nor_a_list() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        let mut answer = async |method, result| {
            let request = mock.expect(method).await;
            let line = mock.response(&request, result).to_string().replace("@@", r"\ud83d");
            mock.send_raw(&format!("{line}\n")).await;
        };
        let (output, ()) = tokio::join!(client.call("t", ()), answer("tools/call", text("cut @@")));
        assert_eq!(output.unwrap().text(), "cut \u{fffd}");
        let tool = json!({"name": "t", "description": "@@ cut", "inputSchema": {"type": "object"}});
        let (tools, ()) =
            tokio::join!(client.list_tools(), answer("tools/list", json!({"tools": [tool]})));
        assert_eq!(tools.unwrap()[0].description(), Some("\u{fffd} cut"));
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_members_of_a_tool_result_are_kept_and_known_ones_are_not_repeated() {
    for revision in ERAS {
        let known = json!({"content": [], "isError": true, "_meta": {}, "resultType": "complete"});
        let plain = call_answered_with(revision, known.clone()).await.unwrap();
        let empty = call_answered_with(revision, json!({"content": [], "isError": false})).await;
        assert_eq!(empty.unwrap(), ToolOutput::new([]));
        let mut extended = known;
        extended["acme/receipt"] = json!("r-17");
        let kept = call_answered_with(revision, extended).await.unwrap();
        assert_ne!(kept, plain);
        assert_mentions(&format!("{kept:?}"), &["acme/receipt", "r-17"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_passes_on_unknown_blocks_and_members_where_the_revision_is_open() {
    let block = json!({"type": "hologram", "depth": 1.5});
    let result = json!({"content": [block], "acme/receipt": "r-17"});
    let output = call_answered_with(MODERN, result).await.unwrap();
    for revision in ERAS {
        let output = output.clone();
        let relay = move |_, _| std::future::ready(Ok(output.clone()));
        let tool = mcp::Tool::new("t", "Relay.", json!({"type": "object"}), relay);
        let server = mcp::Server::new("relay", "1.0.0").tools([tool]);
        let client = Client::builder().revision(revision).connect_server(server).await.unwrap();
        let relayed = client.call("t", ()).await.unwrap();
        let kind = if revision == MODERN { "hologram" } else { "text" };
        assert_eq!(relayed.content()[0].kind(), kind);
        assert!(revision != MODERN || format!("{relayed:?}").contains("r-17"));
    }
}
