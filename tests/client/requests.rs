//! Tools, resources, prompts, completion and paging.

use mcp::{Client, ErrorKind, Revision};
use serde_json::{Value, json};

use crate::fixtures::{Report, server};
use crate::mock::{Mock, start, text};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};

async fn clients() -> Vec<Client> {
    let mut clients = Vec::new();
    for &revision in Revision::ALL {
        let builder = Client::builder().revision(revision);
        clients.push(builder.connect_server(server().page_size(1)).await.unwrap());
    }
    clients
}

#[tokio::test(start_paused = true)]
async fn tool_gives_its_result_its_failure_or_a_protocol_error() {
    for client in clients().await {
        let output = client.call("index", json!({"files": 2})).await.unwrap();
        assert_eq!(output.structured::<Report>().unwrap(), Report { files: 2 });
        let failed = client.call("fail", ()).await.unwrap();
        assert_eq!((failed.is_error(), failed.text()), (true, "the disk is full".into()));
        let unknown = client.call("absent", ()).await.unwrap_err();
        assert_eq!((unknown.kind(), unknown.code()), (ErrorKind::InvalidParams, Some(-32602)));
    }
}

#[tokio::test(start_paused = true)]
async fn lists_come_whole() {
    for client in clients().await {
        let tools = client.list_tools().await.unwrap();
        let mut names: Vec<_> = tools.iter().map(|tool| tool.name()).collect();
        names.sort_unstable();
        assert_eq!(names, ["fail", "index", "plod"]);
        assert!(tools.iter().all(|tool| tool.input_schema()["type"] == "object"));
        assert_eq!(client.list_prompts().await.unwrap()[0].description(), Some("Greet somebody."));
        assert_eq!(client.list_resources().await.unwrap()[0].uri(), "index://notes");
        let templates = client.list_resource_templates().await.unwrap();
        assert_eq!(templates[0].uri_template(), "notes://{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn resource_is_read_or_not_found() {
    for client in clients().await {
        assert_eq!(client.read("notes://tides").await.unwrap()[0].as_text(), Some("about tides"));
        assert_eq!(client.read("notes://missing").await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test(start_paused = true)]
async fn prompt_is_got_and_arguments_are_completed() {
    for client in clients().await {
        let prompt = client.prompt("greet", json!({"name": "Io", "times": 2})).await.unwrap();
        assert_eq!(prompt.messages(), [mcp::Message::user("Hello, Io!!")]);
        assert_eq!(client.complete_prompt("greet", "name", "x", ()).await.unwrap(), ["xa", "xb"]);
        let values = client.complete_resource("notes://{name}", "name", "y", ()).await;
        assert_eq!(values.unwrap(), ["ya", "yb"]);
    }
}

#[tokio::test(start_paused = true)]
async fn prompt_and_completion_arguments_travel_as_strings() {
    let (client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    let arguments = json!({"a": "x", "b": 2, "c": null});
    let _prompt = start(client.prompt("p", &arguments));
    let request = mock.serve("prompts/get", json!({"messages": []})).await;
    assert_eq!(request["params"]["arguments"], json!({"a": "x", "b": "2"}));
    let (values, request) = tokio::join!(
        client.complete_prompt("p", "d", "", &arguments),
        mock.serve("completion/complete", json!({"completion": {"values": ["v"]}})),
    );
    assert_eq!(values.unwrap(), ["v"]);
    assert_eq!(request["params"]["context"]["arguments"], json!({"a": "x", "b": "2"}));
}

#[tokio::test(start_paused = true)]
async fn arguments_that_are_no_object_are_refused_unsent() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    client.call("t", [1, 2]).await.unwrap_err();
    client.call("t", std::collections::HashMap::from([("x", f64::NAN)])).await.unwrap_err();
    mock.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn meta_travels_beside_the_progress_token() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        let _call = start(client.call("t", ()).meta("acme/tenant", json!("north")));
        let meta = &mock.serve("tools/call", text("")).await["params"]["_meta"];
        assert_eq!(meta["acme/tenant"], "north");
        assert!(!meta["progressToken"].is_null());
    }
}

#[tokio::test(start_paused = true)]
async fn empty_cursor_is_a_cursor_and_null_is_the_end() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let (prompts, ()) = tokio::join!(client.list_prompts(), async {
        mock.serve("prompts/list", json!({"prompts": [{"name": "a"}], "nextCursor": ""})).await;
        let last = json!({"prompts": [{"name": "b"}], "nextCursor": null});
        assert_eq!(mock.serve("prompts/list", last).await["params"]["cursor"], "");
    });
    assert_eq!(prompts.unwrap().len(), 2);
}

/// Lists the prompts of a server that always has another page. Gives the error and the pages read.
async fn page_for_ever(builder: mcp::ClientBuilder, page: fn(usize) -> Value) -> (String, usize) {
    let (client, mut mock) = Mock::connect(builder, MODERN).await;
    let mut pages = 0;
    let serving = async {
        while pages < 5000 {
            pages += 1;
            mock.serve("prompts/list", page(pages)).await;
        }
    };
    let error = tokio::select! {
        listed = client.list_prompts() => listed.unwrap_err(),
        () = serving => panic!("the client never stops"),
    };
    assert_eq!(error.kind(), ErrorKind::Protocol);
    (error.to_string(), pages - 1)
}

#[tokio::test(start_paused = true)]
async fn server_that_pages_for_ever_is_given_up_on() {
    let empty = |n: usize| json!({"prompts": [], "nextCursor": n.to_string()});
    let (message, pages) = page_for_ever(Client::builder().max_pages(7), empty).await;
    assert_eq!(pages, 7);
    assert_mentions(&message, &["max_pages"]);

    let circle = |_| json!({"prompts": [{"name": "a"}], "nextCursor": "again", "ttlMs": 60_000});
    assert!(page_for_ever(Client::builder(), circle).await.1 <= 2);

    let big =
        |n: usize| json!({"prompts": [{"name": "a".repeat(900)}], "nextCursor": n.to_string()});
    let (message, pages) = page_for_ever(Client::builder().max_message_size(4000), big).await;
    assert!(pages <= 5, "{pages}");
    assert_mentions(&message, &["max_message_size"]);
}

#[tokio::test(start_paused = true)]
async fn no_error_makes_the_client_repeat_a_call() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        for code in [-32603, -32020, -32021, -32022] {
            let call = start(client.call("t", ()));
            let request = mock.expect("tools/call").await;
            mock.refuse(&request, code, Value::Null).await;
            mock.assert_silent().await;
            assert_eq!(call.await.unwrap().unwrap_err().code(), Some(code));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn responses_find_their_calls_in_any_order() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let first = (start(client.call("a", ())), mock.expect("tools/call").await);
    let second = (start(client.clone().call("b", ())), mock.expect("tools/call").await);
    mock.reply(&json!({"id": 999}), text("for nobody")).await;
    mock.reply(&second.1, text("b")).await;
    assert_eq!(second.0.await.unwrap().unwrap().text(), "b");
    mock.reply(&first.1, text("a")).await;
    assert_eq!(first.0.await.unwrap().unwrap().text(), "a");
}

#[tokio::test(start_paused = true)]
async fn error_from_another_server_is_a_failure_of_the_tool_that_relays_it() {
    /// Read from the server behind this one.
    #[mcp::tool]
    async fn relay(upstream: mcp::State<Client>) -> mcp::Result<usize> {
        Ok(upstream.read("notes://missing").await?.len())
    }
    let upstream = Client::builder().connect_server(server()).await.unwrap();
    let front = mcp::Server::new("front", "1").state(upstream).tools(mcp::tools![relay]);
    let call = mcp::testing::Tester::new(front).await.call("relay", ()).await;
    assert_mentions(&call.failure(), &["does not exist"]);
}
