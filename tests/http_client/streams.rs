//! Event streams: their syntax, their bounds, and their resumption.

use std::time::Duration;

use mcp::ErrorKind;
use serde_json::{Value, json};

use crate::site::{Site, events, status, text_result};
use crate::{ERAS, LEGACY, MODERN, assert_fails, at, call, drain, recorder, server, soon};

fn progress(call: &Value, done: u32) -> Value {
    let params =
        json!({"progressToken": call["params"]["_meta"]["progressToken"], "progress": done});
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
}

#[tokio::test]
async fn every_form_of_the_event_syntax_is_read() {
    let site = Site::serve(server()).await;
    let client = site.connect(at(MODERN)).await;
    site.on("tools/call", |seen| {
        let [first, foreign, second] = [1, 2, 3].map(|done| progress(&seen.body, done));
        let response = format!("{:#}", seen.response(text_result("Ærø 🌊"))).replace('\n', "\ndata: ");
        events(format!(
            "\u{feff}data:{first}\r\n\r\n: a comment\n\nid: 1\ndata:\n\nevent: other\ndata: {foreign}\n\n\
             data: no JSON\n\nevent: message\rdata: {second}\r\rdata: {response}\n\n"
        ))
    });
    let (record, mut seen) = recorder();
    let output = client.call("any", json!({})).on_progress(move |p| record(p.done())).await;
    assert_eq!(output.unwrap().text(), "Ærø 🌊");
    assert_eq!(drain(&mut seen), [1.0, 3.0]);
}

#[tokio::test]
async fn a_message_over_the_limit_fails_only_its_call() {
    for era in ERAS {
        let site = Site::serve(server()).await;
        let client = site.connect(at(era).max_message_size(2000)).await;
        let as_json = client.call("echo", json!({"text": "x".repeat(2000)})).await;
        assert_fails(as_json, ErrorKind::Protocol, "max_message_size");
        // Neither a line nor an event has to end before it is refused.
        for endless in [format!("data: {}", "x".repeat(3000)), "data: x\n".repeat(1500)] {
            site.on("tools/call", move |_| events(format!("id: 1\n\n{endless}")));
            assert_fails(
                client.call("any", json!({})).await,
                ErrorKind::Protocol,
                "max_message_size",
            );
        }
        site.intercept(|_| None);
        assert_eq!(call(&client, "whoami").await, "nobody");
    }
}

#[tokio::test]
async fn a_legacy_response_is_resumed_after_the_pause_that_the_server_asks_for() {
    let site = Site::serve(server()).await;
    let (client, asked) = (site.connect(at(LEGACY)).await, site.clone());
    site.intercept(move |seen| match (seen.method.as_str(), seen.header("last-event-id")) {
        ("tools/call", _) => Some(events("id: a\nretry: 1200\ndata:\n\n")),
        (_, Some("a")) => {
            let progress = progress(&asked.seen("tools/call")[0].body, 1);
            Some(events(format!("retry: 0\nid: b\ndata: {progress}\n\nid: cut\ndata: {{")))
        }
        (_, Some("b")) => {
            let response = asked.seen("tools/call")[0].response(text_result("resumed"));
            Some(events(format!("id: c\ndata: {response}\n\n")))
        }
        _ => Some(status(405, "")),
    });
    let (record, mut seen) = recorder();
    let output = client.call("any", json!({})).on_progress(move |p| record(p.done())).await;
    assert_eq!((output.unwrap().text(), drain(&mut seen)), ("resumed".into(), vec![1.0]));

    let [sent] = &site.seen("tools/call")[..] else { panic!("the call was repeated") };
    let resumed = &site.seen("GET")[1];
    assert!(resumed.time - sent.time >= Duration::from_millis(1200));
    assert_eq!(resumed.header("mcp-session-id"), sent.header("mcp-session-id"));
}

#[tokio::test]
async fn a_call_that_cannot_be_resumed_fails_and_is_not_repeated() {
    for (era, refusal, attempts) in
        [(LEGACY, 404, 1), (LEGACY, 405, 1), (LEGACY, 503, 3), (MODERN, 503, 0)]
    {
        let site = Site::serve(server()).await;
        let client = site.connect(at(era)).await;
        site.intercept(move |seen| match seen.method.as_str() {
            "tools/call" => Some(events("id: a\nretry: 1\ndata:\n\n")),
            "GET" => Some(status(refusal, "")),
            _ => None,
        });
        assert_fails(
            client.call("any", json!({})).await,
            ErrorKind::Connection,
            "without a response",
        );
        let resumptions = site.all().iter().filter(|s| s.header("last-event-id").is_some()).count();
        assert_eq!((site.seen("tools/call").len(), resumptions), (1, attempts));
    }
}

#[tokio::test]
async fn the_standing_stream_is_resumed_and_a_refused_id_is_given_up() {
    let site = Site::serve(server()).await;
    site.on("GET", |seen| match seen.header("last-event-id") {
        None => {
            events("id: a\nretry: 300\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"acme/tick\"}\n\n")
        }
        Some(_) => status(400, "too old"),
    });
    let (record, mut heard) = recorder();
    let builder = at(LEGACY).on_other_notification(move |method, _| record(method.to_owned()));
    let _client = site.connect(builder).await;
    assert_eq!(soon(heard.recv()).await.as_deref(), Some("acme/tick"));

    let opened = site.wait_for(3, "GET").await;
    let ids: Vec<_> = opened[..3].iter().map(|seen| seen.header("last-event-id")).collect();
    assert_eq!(ids, [None, Some("a"), None]);
    assert!(opened[1].time - opened[0].time >= Duration::from_millis(300));
}
