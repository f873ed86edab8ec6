//! Which response a message travels on, and when.

use mcp::Level;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::fixtures::*;
use crate::support::{ERAS, LEGACY, MODERN};
use crate::web::{Endpoint, Event};

const LOG: &str = "notifications/message";

/// P05
#[tokio::test]
async fn the_messages_of_concurrent_calls_travel_on_their_own_responses() {
    for revision in ERAS {
        let (server, probe) = probed();
        let mut client = Endpoint::listen(server).await.0.connect(revision).await;
        client.set_log_level("info").await;
        let calls =
            [("a", start_chatty(&client, "a").await), ("b", start_chatty(&client, "b").await)];
        probe.release();
        for (label, (reply, early)) in calls {
            assert!(reply.is_stream());
            assert_eq!(methods(&early), [PROGRESS, LOG, "acme/indexed"]);
            assert_eq!(early[0]["params"]["message"], label);
            assert_eq!(early[1]["params"]["data"], format!("{label} begins"));
            assert_eq!(early[2]["params"]["label"], label);
            let rest = reply.finish().await;
            assert_eq!(rest.methods(), [LOG, PROGRESS]);
            assert_eq!(rest.log_lines(), [format!("warning: {label} ends")]);
            assert_eq!(rest.text(), label);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn messages_arrive_while_the_tool_computes_without_yielding() {
    for revision in ERAS {
        for (tool, arguments) in [
            ("crunch", json!({"late": false})),
            ("crunch", json!({"late": true})),
            ("crunch_blocking", json!({})),
        ] {
            let (server, probe) = probed();
            let mut client = Endpoint::listen(server).await.0.connect(revision).await;
            client.set_log_level("info").await;
            let mut reply = client.draft_call(tool, arguments.clone()).send().await;
            let early = [reply.next().await, reply.next().await, reply.next().await];
            assert_eq!(methods(&early), [PROGRESS, LOG, "acme/indexed"]);
            assert_eq!(client.call("echo", json!({"text": "meanwhile"})).await.text(), "meanwhile");
            probe.release();
            assert_eq!(reply.finish().await.text(), "released", "{revision} {tool} {arguments}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn callers_with_equal_ids_keep_their_own_messages_and_levels() {
    for revision in ERAS {
        let (server, probe) = probed();
        let endpoint = Endpoint::in_process(server);
        let (mut ann, mut bob) =
            (endpoint.connect(revision).await, endpoint.connect(revision).await);
        ann.set_log_level("debug").await;
        bob.set_log_level("error").await;
        let (of_ann, _) = start_chatty(&ann, "ann").await;
        let (of_bob, early) = start_chatty(&bob, "bob").await;
        assert_eq!(methods(&early), [PROGRESS, "acme/indexed"]);
        probe.release();
        let (of_ann, of_bob) = (of_ann.finish().await, of_bob.finish().await);
        assert_eq!(of_ann.response["id"], of_bob.response["id"]);
        assert_eq!(of_ann.log_lines(), ["debug: ann in detail", "warning: ann ends"]);
        assert_eq!(of_bob.methods(), [PROGRESS]);
        assert_eq!([of_ann.text(), of_bob.text()], ["ann", "bob"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_says_nothing_on_the_long_lived_streams_and_neither_does_the_servers_log() {
    let server = server();
    let handle = server.handle();
    let endpoint = Endpoint::in_process(server);
    let (legacy, modern) = (endpoint.connect(LEGACY).await, endpoint.client(MODERN));
    let streams = [legacy.get().await, listen(&modern).await];
    for client in [&legacy, &modern] {
        assert_eq!(client.call("chatty", json!({"label": "a"})).await.steps(), [1.0, 2.0]);
    }
    handle.log(Level::Error, &"about some tenant");
    handle.add_tools([tool_named("new")]).unwrap();
    for mut stream in streams {
        assert_eq!(methods(&stream.until_quiet(SECOND).await), [TOOLS_CHANGED]);
    }
}

#[tokio::test(start_paused = true)]
async fn listen_streams_with_equal_ids_hear_only_what_each_asked_for() {
    let server = server();
    let handle = server.handle();
    let endpoint = Endpoint::in_process(server);
    let mut tools = listen(&endpoint.client(MODERN)).await;
    let filter = json!({"notifications": {"resourceSubscriptions": ["notes://a"]}});
    let mut notes = endpoint.client(MODERN).draft("subscriptions/listen", filter).send().await;
    notes.next().await;
    handle.resource_updated("notes://a");
    handle.add_tools([tool_named("one")]).unwrap();
    assert_eq!(methods(&tools.until_quiet(SECOND).await), [TOOLS_CHANGED]);
    assert_eq!(methods(&notes.until_quiet(SECOND).await), ["notifications/resources/updated"]);
    drop(notes);
    handle.add_tools([tool_named("two")]).unwrap();
    assert_eq!(methods(&tools.until_quiet(SECOND).await), [TOOLS_CHANGED]);
}

#[tokio::test(start_paused = true)]
async fn listening_needs_a_caller_that_takes_a_stream() {
    let client = Endpoint::in_process(server()).client(MODERN);
    let params = json!({"notifications": {"toolsListChanged": true}});
    let request = client.draft("subscriptions/listen", params).header("accept", "application/json");
    assert_eq!(request.send().await.status, 406);
}

/// H02
#[tokio::test(start_paused = true)]
async fn quiet_streams_are_unbuffered_uncached_and_kept_alive() {
    for interval in [None, Some(2 * SECOND)] {
        for kind in ["session", "listen", "call"] {
            let server = interval.into_iter().fold(probed().0, mcp::Server::keep_alive_interval);
            let endpoint = Endpoint::in_process(server);
            let mut stream = match kind {
                "session" => endpoint.connect(LEGACY).await.get().await,
                "listen" => listen(&endpoint.client(MODERN)).await,
                _ => start_chatty(&endpoint.client(MODERN), "a").await.0,
            };
            assert_eq!(stream.header("x-accel-buffering"), Some("no"));
            let caching = stream.header("cache-control").unwrap();
            assert!(caching.contains("no-cache") || caching.contains("no-store"), "{caching}");
            stream.event().await;
            for _ in 0..3 {
                let start = Instant::now();
                let event = stream.event().await;
                assert!(matches!(&event, Some(Event::Comment(text)) if text.starts_with(':')));
                assert_eq!(start.elapsed(), interval.unwrap_or(15 * SECOND), "{kind}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_stays_silent_for_long_becomes_a_stream() {
    for revision in ERAS {
        let client = Endpoint::in_process(server()).connect(revision).await;
        assert!(!client.draft_call("nap", json!({"seconds": 14})).send().await.is_stream());
        let start = Instant::now();
        let mut reply = client.draft_call("nap", json!({"seconds": 60})).send().await;
        // Many proxies hold the head back until some of the body follows.
        assert!(matches!(reply.event().await, Some(Event::Comment(_))));
        assert_eq!(start.elapsed(), 15 * SECOND);
        assert_eq!(reply.finish().await.text(), "rested");
    }
}

#[tokio::test(start_paused = true)]
async fn line_breaks_in_a_request_do_not_break_the_events() {
    let client = Endpoint::in_process(server()).client(MODERN);
    let label = "a\r\n\r\ndata: b";
    let mut request =
        client.build("tools/call", json!({"name": "chatty", "arguments": {"label": label}}));
    request["params"]["_meta"]["progressToken"] = json!("x\ny");
    let spread = format!("{request:#}").replace('\n', "\r\n\r\n");
    let answer = client.post(&request).body(spread).send().await.finish().await;
    assert_eq!((answer.steps(), answer.text().as_str()), (vec![1.0, 2.0], label));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_does_not_read_holds_up_only_its_own_call_and_loses_nothing() {
    for revision in ERAS {
        let (server, probe) = probed();
        let mut client =
            Endpoint::in_process(server.max_queued_output(16_000)).connect(revision).await;
        client.set_log_level("info").await;
        let reply = client.draft_call("flood", json!({"count": 200})).send().await;
        sleep(5 * SECOND).await;
        assert!(!probe.has_seen("flood finished"));
        assert_eq!(client.call("echo", json!({"text": "a"})).await.text(), "a");
        let expected: Vec<_> = (0..200).map(|number| format!("info: {number:01000}")).collect();
        assert!(reply.finish().await.log_lines() == expected);
    }
}

#[tokio::test]
async fn every_event_is_named_message() {
    /// Report and return.
    #[mcp::tool]
    async fn report(ctx: mcp::Context) {
        ctx.report_progress(1, 2).await;
    }
    for revision in ERAS {
        let server = mcp::Server::new("named", "1.0.0").tools(mcp::tools![report]);
        let client = Endpoint::in_process(server).connect(revision).await;
        let body = client.draft_call("report", json!({})).send().await.text().await;
        let events: Vec<_> = body.split_terminator("\n\n").collect();
        assert_eq!(events.len(), 2, "{body}");
        assert!(events.iter().all(|event| event.starts_with("event: message\ndata: {")), "{body}");
    }
}
