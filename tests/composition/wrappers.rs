//! Wrappers that answer, reports, the bound on results, forks, and items built at run time.

use std::time::Duration;

use mcp::{
    Client, ErrorKind, Message, Outcome, Prompt, Resource, ResourceContents, Server, Tool,
    ToolOutput,
};
use serde_json::json;

use crate::{ERAS, Notes, at, tool_names, upstream};

async fn answering(outcome: fn() -> Outcome) -> Client {
    let server =
        upstream::server(&Notes::default()).around(move |_, _| async move { Ok(outcome()) });
    Client::builder().connect_server(server).await.unwrap()
}

#[tokio::test]
async fn a_wrapper_answers_in_the_handlers_place_but_not_against_the_protocol() {
    let client = answering(|| ToolOutput::from("cached").into()).await;
    assert_eq!(client.call("hang", ()).await.unwrap().text(), "cached");
    let unfit = client.call("encode", json!({"seconds": 1})).await.unwrap();
    assert!(unfit.is_error() && unfit.text().contains("output schema"), "{unfit:?}");
    assert_eq!(client.read("notes://a").await.unwrap_err().kind(), ErrorKind::Internal);

    let client =
        answering(|| ToolOutput::default().with_structured(&json!({"other": 1})).into()).await;
    let unfit = client.call("encode", json!({"seconds": 1})).await.unwrap();
    assert!(unfit.is_error() && unfit.text().contains("does not fit"), "{unfit:?}");

    let client = answering(|| vec![ResourceContents::from("cached")].into()).await;
    assert_eq!(
        client.read("notes://a").await.unwrap(),
        [ResourceContents::text("notes://a", "cached")]
    );
    assert!(client.call("hang", ()).await.unwrap().text().contains("another kind"));

    let server = upstream::server(&Notes::default()).around(async |call, next| {
        let mut messages = next.run(call).await?.messages().unwrap().to_vec();
        messages.push(Message::user("Be brief."));
        Ok(messages.into())
    });
    let client = Client::builder().connect_server(server).await.unwrap();
    assert_eq!(client.prompt("trip", json!({"city": "x"})).await.unwrap().messages().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn every_request_is_reported_once_however_it_ends() {
    for revision in ERAS {
        let reports = Notes::default();
        let noted = reports.clone();
        let server = upstream::server(&Notes::default())
            .on_finish(|_| panic!("a bad callback"))
            .on_finish(move |report| {
                let code = report.error().and_then(mcp::Error::code);
                noted.add(format!(
                    "{} {:?} {:?} {code:?} {}",
                    report.method(),
                    report.name(),
                    report.ending(),
                    report.elapsed().as_secs()
                ));
            });
        let client = at(revision).connect_server(server).await.unwrap();
        reports.take();
        for (tool, arguments) in [
            ("more", json!({})),
            ("count", json!({})),
            ("refuse", json!({})),
            ("absent", json!({})),
            ("encode", json!({"seconds": 99})),
            ("hang", json!({})),
        ] {
            drop(
                client
                    .call(tool, arguments)
                    .without_following_jobs()
                    .timeout(Duration::from_secs(50))
                    .await,
            );
        }
        client.request("acme/absent", ()).await.unwrap_err();
        assert_eq!(
            reports.take(),
            [
                r#"tools/call Some("more") Completed None 0"#,
                r#"tools/call Some("count") ToolError None 0"#,
                r#"tools/call Some("refuse") Error Some(7) 0"#,
                r#"tools/call Some("absent") Error Some(-32602) 0"#,
                r#"tools/call Some("encode") Continued None 45"#,
                r#"tools/call Some("hang") Cancelled None 50"#,
                "acme/absent None Error Some(-32601) 0",
            ]
        );
    }
}

fn repeat() -> Tool {
    let schema = json!({"type": "object", "properties": {"times": {"type": "integer"}}});
    Tool::new("repeat", "Repeat.", schema, async |arguments, _| {
        Ok("x".repeat(arguments["times"].as_u64().unwrap() as usize))
    })
}

#[tokio::test]
async fn a_result_past_the_bound_becomes_an_error_with_both_sizes() {
    let direct = Server::new("s", "1").tools([repeat()]);
    let hub = Server::new("hub", "1")
        .mount("", Client::builder().connect_server(direct.clone()).await.unwrap());
    for server in [direct, hub] {
        let client = Client::builder().connect_server(server.max_result_size(1000)).await.unwrap();
        assert_eq!(client.call("repeat", json!({"times": 1000})).await.unwrap().text().len(), 1000);
        let refused = client.call("repeat", json!({"times": 1001})).await.unwrap();
        assert!(
            refused.is_error() && refused.text().contains("1001 bytes, and at most 1000"),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_fork_keeps_handlers_state_and_mounts_and_shares_no_change() {
    let mounted =
        Client::builder().connect_server(Server::new("s", "1").tools([repeat()])).await.unwrap();
    let original = upstream::server(&Notes::default()).mount("far", mounted);
    let first = Client::builder().connect_server(original.clone()).await.unwrap();
    let fork = original.fork().tools([repeat()]);
    assert!(fork.handle().remove_tool("count") && original.handle().remove_tool("refuse"));
    let second = Client::builder().connect_server(fork).await.unwrap();
    let has = async |client: &Client| {
        let names = tool_names(client).await;
        ["count", "refuse", "repeat", "far_repeat"].map(|name| names.contains(&name.into()))
    };
    assert_eq!(
        (has(&first).await, has(&second).await),
        ([true, false, false, true], [false, true, true, true])
    );
    drop((original, first));
    assert!(
        second.call("ask", ()).await.is_err_and(|error| error.kind() == ErrorKind::Unsupported),
        "it has its state"
    );
}

#[tokio::test]
async fn prompts_and_resources_are_built_at_run_time() {
    let schema = json!({"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]});
    let plan = Prompt::new("plan", "Plan.", schema, async |arguments, _| {
        Ok([Message::user(format!("{} days", arguments["days"]))])
    });
    let table = Resource::new("db://{table}{?limit}", "table", async |variables, _| {
        Ok(variables.to_string())
    });
    let tool =
        repeat().rename("again").description("Again.").meta("a/b", 1).icon("https://a.test/i.png");
    assert_eq!(
        (tool.name(), tool.item().meta("a/b"), &tool.input_schema()["type"]),
        ("again", Some(&json!(1)), &json!("object"))
    );
    let server = Server::new("s", "1")
        .prompts([plan.title("Plan")])
        .resources([table.mime_type("text/csv")]);
    let (handle, client) =
        (server.handle(), Client::builder().connect_server(server).await.unwrap());
    assert_eq!(
        client.list_prompts().await.unwrap()[0].arguments(),
        Some(&json!([{"name": "days", "required": true}]))
    );
    assert_eq!(
        client.prompt("plan", json!({"days": 3})).await.unwrap().messages()[0].content().as_text(),
        Some("3 days")
    );
    assert_eq!(client.prompt("plan", ()).await.unwrap_err().kind(), ErrorKind::InvalidParams);
    let expected = ResourceContents::text("db://a?limit=2", r#"{"limit":"2","table":"a"}"#)
        .with_mime_type("text/csv");
    assert_eq!(client.read("db://a?limit=2").await.unwrap(), [expected]);
    for uri in ["no-scheme", "a://{b", "a://{/b*}", "a://{?b}/c"] {
        assert!(
            handle.add_resources([Resource::new(uri, "r", async |_, _| Ok(""))]).is_err(),
            "{uri}"
        );
    }
    assert!(handle.add_tools([repeat().scopes(["two words"])]).is_err());
}
