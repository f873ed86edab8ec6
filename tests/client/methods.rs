//! Pings, methods of the program's own, extensions, and the questions of one call.

use mcp::{Answer, Client, Context, ErrorKind, Server, ToolOutput};
use serde_json::{Value, json};

use crate::fixtures::Seen;
use crate::mock::Mock;
use crate::support::{LEGACY, MODERN, assert_mentions};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Name {
    name: String,
}

/// Ask for a name.
#[mcp::tool]
async fn ask(ctx: Context) -> mcp::Result<String> {
    let Answer::Accepted(Name { name }) = ctx.elicit("name", "Who?").await? else {
        mcp::bail!("no name")
    };
    Ok(name)
}

fn server() -> Server {
    Server::new("s", "1")
        .tools(mcp::tools![ask])
        .on_request("acme/echo", async |params, ctx: Context| {
            ctx.report_progress(1, 2).await;
            Ok(params)
        })
        .on_request("acme/count", async |_, _| Ok(3))
        .on_request("acme/nothing", async |_, _| Ok(()))
        .on_request("acme/declared", async |_, ctx: Context| {
            Ok(ctx.client_capabilities()["extensions"].clone())
        })
        .on_request("acme/refuse", async |_, _| Err::<(), _>(mcp::Error::custom(7, "no").into()))
        .on_request("acme/panic", async |params, _| Ok(params["absent"].as_u64().unwrap()))
}

#[tokio::test]
async fn a_method_of_the_programs_own_is_served_alike_in_both_eras() {
    for revision in [LEGACY, MODERN] {
        let (client, seen) = (
            Client::builder().revision(revision).connect_server(server()).await.unwrap(),
            Seen::new(),
        );
        client.ping().await.unwrap();
        let echo = client
            .request("acme/echo", json!({"a": [1]}))
            .on_progress(seen.keep(|p: mcp::Progress| p.done()));
        assert_eq!((echo.await.unwrap(), seen.take()), (json!({"a": [1]}), vec![1.0]));
        assert_eq!(client.request("acme/count", ()).await.unwrap(), json!({"result": 3}));
        assert_eq!(client.request("acme/nothing", ()).await.unwrap(), json!({}));
        assert_eq!(client.request("tools/list", ()).await.unwrap()["tools"][0]["name"], "ask");
        for (method, kind) in [
            ("acme/refuse", ErrorKind::Application),
            ("acme/panic", ErrorKind::Internal),
            ("acme/other", ErrorKind::Unsupported),
            ("initialize", ErrorKind::InvalidParams),
        ] {
            assert_eq!(client.request(method, ()).await.unwrap_err().kind(), kind, "{method}");
        }
        assert_eq!(
            client.request("acme/echo", [1]).await.unwrap_err().kind(),
            ErrorKind::InvalidParams
        );
    }
}

#[tokio::test]
async fn a_method_that_is_the_protocols_or_is_taken_stops_the_start() {
    for (method, words) in [("tools/call", "belongs to the protocol"), ("acme/count", "twice")] {
        let outcome = Client::builder()
            .connect_server(server().on_request(method, async |_, _| Ok(())))
            .await;
        assert_mentions(&outcome.unwrap_err().to_string(), &[method, words]);
    }
}

#[tokio::test]
async fn an_extension_is_declared_in_both_eras_and_outlasts_without_tasks() {
    for builder in [Client::builder().revision(LEGACY), Client::builder().revision(MODERN)] {
        let builder = builder.extension("acme/ui", json!({"size": 2})).without_tasks();
        let client = builder.connect_server(server()).await.unwrap();
        assert_eq!(
            client.request("acme/declared", ()).await.unwrap(),
            json!({"acme/ui": {"size": 2}})
        );
    }
}

#[tokio::test]
async fn a_call_answers_its_own_questions() {
    let naming =
        |name: &'static str| move |_| async move { Ok(Answer::Accepted(json!({"name": name}))) };
    for revision in [LEGACY, MODERN] {
        let client = Client::builder()
            .revision(revision)
            .on_elicit(naming("shared"))
            .connect_server(server())
            .await
            .unwrap();
        assert_eq!(client.call("ask", ()).on_elicit(naming("own")).await.unwrap().text(), "own");
        assert_eq!(client.call("ask", ()).await.unwrap().text(), "shared");
    }
    let client = Client::builder().connect_server(server()).await.unwrap();
    assert_eq!(client.call("ask", ()).on_elicit(naming("own")).await.unwrap().text(), "own");
}

#[tokio::test(start_paused = true)]
async fn closed_waits_for_the_end_and_gives_its_reason() {
    let (client, mock) = Mock::connect(Client::builder(), MODERN).await;
    let closed = tokio::spawn(client.closed());
    crate::mock::settle().await;
    assert!(!closed.is_finished());
    drop(mock);
    assert_mentions(&closed.await.unwrap().to_string(), &["the server has closed"]);
    assert_eq!(client.ping().await.unwrap_err().kind(), ErrorKind::Connection);
}

#[test]
fn an_output_serializes_with_the_protocols_names() {
    let output =
        ToolOutput::from("3").with_structured(&json!({"n": 3})).with_meta("a/b", Value::Null);
    let content = json!([{"type": "text", "text": "3"}]);
    assert_eq!(
        json!(output),
        json!({"content": content, "isError": false, "structuredContent": {"n": 3}, "_meta": {"a/b": null}})
    );
}
