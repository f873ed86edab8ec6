//! Legacy sessions: their ids, their own stream, their end.

use std::collections::HashSet;
use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::fixtures::*;
use crate::support::{LEGACY, MODERN, assert_mentions};
use crate::web::{Endpoint, SESSION, VERSION};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_request_without_a_session_gets_400() {
    let client = Endpoint::in_process(server()).connect(LEGACY).await;
    let reply = client.draft("tools/list", json!({})).without(SESSION).send().await;
    assert_eq!(reply.status, 400);
    assert_mentions(&reply.text().await, &["initialize"]);
    for method in [Method::GET, Method::DELETE] {
        assert_eq!(client.http(method).without(SESSION).send().await.status, 400);
    }
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    assert_eq!(client.post(&notification).without(SESSION).send().await.status, 400);
}

/// H04
#[tokio::test]
async fn a_session_from_before_a_restart_gets_404_and_a_new_handshake_works() {
    let before = Endpoint::in_process(server()).connect(LEGACY).await;
    let restarted = Endpoint::in_process(server());
    let newcomer = restarted.connect(LEGACY).await;
    let mut stale = restarted.client(LEGACY);
    stale.set_header(SESSION, before.session());
    assert_eq!(status_of_list(&stale).await, 404);
    assert_eq!(stale.notify("notifications/initialized", json!({})).await.status, 404);
    assert_eq!([stale.get().await.status, stale.delete().await.status], [404, 404]);
    assert_eq!(status_of_list(&newcomer).await, 200);
    // Some clients forget to drop the old id.
    stale.greet().await;
    assert_eq!(status_of_list(&stale).await, 200);
}

#[tokio::test]
async fn the_version_header_is_optional_but_must_be_a_known_one() {
    let client = Endpoint::in_process(server()).connect(LEGACY).await;
    let list = || client.draft("tools/list", json!({}));
    assert_eq!(list().without(VERSION).send().await.status, 200);
    assert_eq!(list().header(VERSION, "2025-03-26").send().await.status, 200);
    for version in ["1999-01-01", "2099-01-01", "soon"] {
        assert_eq!(list().header(VERSION, version).send().await.status, 400, "{version}");
        let stream = client.http(Method::GET).header("accept", "text/event-stream");
        assert_eq!(stream.header(VERSION, version).send().await.status, 400, "{version}");
    }
}

#[tokio::test(start_paused = true)]
async fn delete_ends_the_session_with_its_calls_and_its_stream() {
    let (server, probe) = probed();
    let endpoint = Endpoint::in_process(server.max_sessions(2));
    let (client, other) = (endpoint.connect(LEGACY).await, endpoint.connect(LEGACY).await);
    let (stream, (call, _)) = (client.get().await, start_chatty(&client, "a").await);
    assert!((200..300).contains(&client.delete().await.status));
    probe.wait_for("a dropped").await;
    assert_eq!(methods(&stream.until_closed().await), [""; 0]);
    assert!(call.until_closed().await.iter().all(|message| message.get("result").is_none()));
    assert_eq!([status_of_list(&client).await, status_of_list(&other).await], [404, 200]);
    assert_eq!(status_of_list(&endpoint.connect(LEGACY).await).await, 200);
}

#[tokio::test(start_paused = true)]
async fn the_stream_of_a_session_carries_what_that_session_asked_for() {
    let server = server();
    let handle = server.handle();
    let endpoint = Endpoint::in_process(server);
    let (ann, bob) = (endpoint.connect(LEGACY).await, endpoint.connect(LEGACY).await);
    let (mut of_ann, mut of_bob) = (ann.get().await, bob.get().await);
    ann.result("resources/subscribe", json!({"uri": "notes://a"})).await;
    handle.resource_updated("notes://a");
    assert_eq!(methods(&of_ann.until_quiet(SECOND).await), ["notifications/resources/updated"]);
    handle.notify(&Indexed { label: "all".into() });
    for stream in [&mut of_ann, &mut of_bob] {
        assert_eq!(methods(&stream.until_quiet(SECOND).await), ["acme/indexed"]);
    }
    let json_only = ann.http(Method::GET).header("accept", "application/json");
    assert_eq!(json_only.send().await.status, 406);
}

#[tokio::test(start_paused = true)]
async fn a_message_takes_one_stream_and_a_closed_stream_can_be_opened_again() {
    let server = server();
    let handle = server.handle();
    let client = Endpoint::in_process(server).connect(LEGACY).await;
    let (mut first, mut second) = (client.get().await, client.get().await);
    handle.add_tools([tool_named("one")]).unwrap();
    let heard = [first.until_quiet(SECOND).await, second.until_quiet(SECOND).await].concat();
    assert_eq!(methods(&heard), [TOOLS_CHANGED]);

    drop(second);
    let mut third = client.get().await;
    drop(first);
    handle.add_tools([tool_named("two")]).unwrap();
    assert_eq!(methods(&third.until_quiet(SECOND).await), [TOOLS_CHANGED]);
}

#[tokio::test(start_paused = true)]
async fn a_notification_for_a_session_without_a_stream_is_a_counted_drop() {
    let server = server();
    let handle = server.handle();
    let client = Endpoint::in_process(server).connect(LEGACY).await;
    handle.notify(&Indexed { label: "before".into() });
    drop(client.get().await);
    handle.notify(&Indexed { label: "after".into() });
    sleep(SECOND).await;
    assert_eq!(handle.drops().count("acme/indexed"), 2);
}

/// H03
#[tokio::test(start_paused = true)]
async fn abandoned_sessions_go_after_an_hour_and_make_room() {
    let endpoint = Endpoint::in_process(server().max_sessions(500));
    let mut clients = Vec::new();
    for _ in 0..500 {
        clients.push(endpoint.connect(LEGACY).await);
    }
    let ids: HashSet<_> = clients.iter().map(|client| client.session()).collect();
    assert_eq!(ids.len(), 500);
    assert!(ids.iter().all(|id| id.len() >= 22 && id.bytes().all(|byte| byte.is_ascii_graphic())));

    sleep(59 * MINUTE).await;
    let refused = endpoint.client(LEGACY).initialize().send().await;
    assert_eq!((refused.status, refused.header(SESSION)), (503, None));
    assert_mentions(&refused.text().await, &["max_sessions"]);
    assert_eq!(status_of_list(&endpoint.client(MODERN)).await, 200);
    assert_eq!(status_of_list(&clients[0]).await, 200);

    sleep(2 * MINUTE).await;
    for _ in 1..500 {
        endpoint.connect(LEGACY).await;
    }
    assert_eq!([status_of_list(&clients[0]).await, status_of_list(&clients[1]).await], [200, 404]);
}

/// H03
#[tokio::test(start_paused = true)]
async fn a_session_is_idle_only_from_the_end_of_its_last_call_or_stream() {
    for busy_with in ["call", "call without a connection", "stream"] {
        let (server, probe) = probed();
        let client =
            Endpoint::in_process(server.session_idle_timeout(MINUTE)).connect(LEGACY).await;
        let reply = match busy_with {
            "stream" => client.get().await,
            _ => start_chatty(&client, "a").await.0,
        };
        let reply = (busy_with != "call without a connection").then_some(reply);
        sleep(10 * MINUTE + 30 * SECOND).await;
        probe.release();
        match reply {
            Some(reply) if busy_with == "call" => assert_eq!(reply.finish().await.text(), "a"),
            Some(stream) => drop(stream),
            None => probe.wait_for("a finished").await,
        }
        sleep(59 * SECOND).await;
        assert_eq!(status_of_list(&client).await, 200, "{busy_with}");
        sleep(61 * SECOND).await;
        assert_eq!(status_of_list(&client).await, 404, "{busy_with}");
    }
}

/// H03
#[tokio::test(start_paused = true)]
async fn refused_requests_take_no_place_among_the_sessions() {
    let endpoint = Endpoint::in_process(server().max_sessions(1));
    let client = endpoint.client(LEGACY);
    for request in [
        client.initialize().header("host", "mcp.example.test"),
        client.initialize().header("origin", "https://app.example.test"),
        client.initialize().header("accept", "text/html"),
        client.initialize().header("content-type", "text/plain"),
        client.draft("initialize", json!({"protocolVersion": 7})),
        client.draft("tools/list", json!({})),
    ] {
        let reply = request.send().await;
        assert_eq!(reply.header(SESSION), None);
        assert!(reply.finish().await.code() < 0);
    }
    assert_eq!(status_of_list(&endpoint.connect(LEGACY).await).await, 200);
}

#[tokio::test]
async fn a_handshake_opens_a_session_even_under_the_newest_revisions_header() {
    let client = Endpoint::in_process(server()).client(LEGACY);
    let reply = client.initialize().header(VERSION, MODERN.as_str()).send().await;
    assert!(reply.status == 200 && reply.header(SESSION).is_some());
    assert_eq!(reply.finish().await.result()["protocolVersion"], LEGACY.as_str());
}
