//! Finding the revision, feedback, questions and cancellation.

use std::time::Duration;

use mcp::{Answer, Client, Context, ErrorKind, Log, Progress, Revision, Server, State};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::site::{Site, status};
use crate::{ERAS, LEGACY, MODERN, assert_fails, at, call, drain, recorder, server, soon};

#[tokio::test]
async fn every_revision_can_be_asked_for() {
    let site = Site::serve(server()).await;
    for &revision in Revision::ALL.iter() {
        let client = site.connect(at(revision)).await;
        assert_eq!(client.revision(), revision);
        assert_eq!(client.call("echo", json!({"text": "ebb"})).await.unwrap().text(), "ebb");
        let sent = site.seen("tools/call").pop().unwrap();
        assert_eq!(sent.header("mcp-protocol-version"), Some(revision.as_str()));
        assert_eq!(sent.header("mcp-session-id").is_some(), revision != MODERN);
    }
}

#[tokio::test]
async fn the_probe_finds_the_modern_revision() {
    let site = Site::serve(server()).await;
    assert_eq!(site.connect(Client::builder()).await.revision(), MODERN);
    assert!(site.seen("initialize").is_empty() && site.seen("GET").is_empty());
}

#[tokio::test]
async fn e01_each_way_of_refusing_the_probe_leads_to_a_handshake() {
    let error =
        |code| json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": "no"}});
    let refusals = [
        (400, String::new()),
        (404, "<h1>Not Found</h1>".into()),
        (405, json!({"error": {"code": 405}}).to_string()),
        (400, error(-32000).to_string()),
        (200, error(-32601).to_string()),
    ];
    for (code, body) in refusals {
        let site = Site::serve(server()).await;
        site.on("server/discover", move |_| status(code, &body));
        let client = site.connect(Client::builder()).await;
        assert_eq!((client.revision(), call(&client, "whoami").await), (LEGACY, "nobody".into()));
    }
}

#[tokio::test]
async fn a_failure_that_tells_no_era_is_not_followed_by_a_handshake() {
    for (code, kind) in
        [(401, ErrorKind::Unauthorized), (429, ErrorKind::Connection), (503, ErrorKind::Connection)]
    {
        let site = Site::serve(server()).await;
        site.on("server/discover", move |_| status(code, ""));
        assert_fails(Client::builder().connect_http(&site.url).await, kind, &code.to_string());
        assert_eq!(site.all().len(), 1);
    }
}

/// Log and report in step with another call.
#[mcp::tool]
async fn duet(label: String, barrier: State<tokio::sync::Barrier>, ctx: Context) -> String {
    for step in 1..=2 {
        barrier.wait().await;
        ctx.info(format!("{label} {step}")).await;
        ctx.report_progress(step, 2).await;
    }
    label
}

#[tokio::test]
async fn p05_two_calls_of_one_tool_each_get_their_own_feedback() {
    for era in ERAS {
        let site =
            Site::serve(server().state(tokio::sync::Barrier::new(2)).tools(mcp::tools![duet]))
                .await;
        let client = site.connect(at(era)).await;
        let sing = async |label: &str| {
            let (record, mut seen) = recorder();
            let report = record.clone();
            let call = client.call("duet", json!({"label": label}));
            let call = call.on_log(move |log: Log| record(log.to_string()));
            call.on_progress(move |p: Progress| report(p.done().to_string())).await.unwrap();
            drain(&mut seen)
        };
        let (high, low) = tokio::join!(sing("high"), sing("low"));
        assert_eq!(high, ["high 1", "1", "high 2", "2"]);
        assert_eq!(low, ["low 1", "1", "low 2", "2"]);
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Harbour {
    name: String,
}

/// Ask for a harbour.
#[mcp::tool]
async fn ask(ctx: Context) -> mcp::Result<String> {
    let answer = ctx.elicit::<Harbour>("harbour", "Which harbour?").await?;
    Ok(answer.accepted().map_or("none".into(), |harbour| harbour.name))
}

#[tokio::test]
async fn a_question_is_answered_in_both_eras() {
    let site = Site::serve(server().tools(mcp::tools![ask])).await;
    for era in ERAS {
        let builder =
            at(era).on_elicit(|_| async { Ok(Answer::Accepted(json!({"name": "Skagen"}))) });
        assert_eq!(call(&site.connect(builder).await, "ask").await, "Skagen");
    }
}

struct Events(UnboundedSender<&'static str>);

/// Never end.
#[mcp::tool]
async fn hang(is_silent: bool, events: State<Events>, ctx: Context) {
    struct Running<'a>(&'a Events);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            let _ = self.0.0.send("dropped");
        }
    }
    let _running = Running(&events);
    if !is_silent {
        ctx.report_progress(1, 2).await;
    }
    events.0.send("started").unwrap();
    std::future::pending().await
}

fn hanging() -> (Server, UnboundedReceiver<&'static str>) {
    let (sender, events) = unbounded_channel();
    (server().state(Events(sender)).tools(mcp::tools![hang]), events)
}

#[tokio::test]
async fn c03_dropping_a_call_cancels_it_in_the_way_of_its_era() {
    for (era, is_silent) in ERAS.into_iter().flat_map(|era| [(era, false), (era, true)]) {
        let (server, mut events) = hanging();
        let site = Site::serve(server).await;
        let client = site.connect(at(era)).await;
        tokio::select! {
            outcome = client.call("hang", json!({"is_silent": is_silent})) => panic!("{outcome:?}"),
            event = events.recv() => assert_eq!(event, Some("started")),
        }
        assert_eq!(soon(events.recv()).await, Some("dropped"));
        assert_eq!(call(&client, "whoami").await, "nobody");
        let cancellations = site.seen("notifications/cancelled");
        let cancelled: Vec<_> =
            cancellations.iter().map(|n| n.body["params"]["requestId"].clone()).collect();
        let id = site.seen("tools/call")[0].body["id"].clone();
        assert_eq!(cancelled, Vec::from_iter((era == LEGACY).then_some(id)));
    }
}

#[tokio::test]
async fn an_idle_timeout_cancels_too() {
    for era in ERAS {
        let (server, mut events) = hanging();
        let client = Site::serve(server).await.connect(at(era)).await;
        let call =
            client.call("hang", json!({"is_silent": true})).idle_timeout(Duration::from_secs(5));
        let (outcome, ()) = tokio::join!(call.into_future(), async {
            assert_eq!(events.recv().await, Some("started"));
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(6)).await;
            tokio::time::resume();
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(soon(events.recv()).await, Some("dropped"));
    }
}

#[tokio::test]
async fn a_call_whose_stream_is_cut_fails_and_is_not_repeated() {
    for era in ERAS {
        let (server, _events) = hanging();
        let site = Site::serve(server).await;
        let (client, cutter) = (site.connect(at(era)).await, site.clone());
        let call = client.call("hang", json!({"is_silent": false}));
        let outcome = call.on_progress(move |_| cutter.cut_streams()).await;
        assert_fails(outcome, ErrorKind::Connection, "without a response");
        assert_eq!(site.seen("tools/call").len(), 1);
    }
}
