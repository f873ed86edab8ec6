//! Which calls become tasks, and what a running one shows.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fixtures::server;
use crate::harness::{EXTENSION, Follower, bare_server, capabilities, declaring, run, text_of};
use crate::support::{LEGACY, MODERN, Peer, assert_mentions};
use crate::web::Endpoint;

#[test]
fn a_task_can_be_read_at_once_and_ends_with_the_calls_result() {
    run(async {
        let (server, gate) = server();
        let server = (server.task_lifetime(Duration::from_secs(90)))
            .task_poll_interval(Duration::from_millis(250));
        let client = Follower::of(server);
        let created = client.0.call("wait", json!({})).await.result().clone();
        let id = created["taskId"].as_str().unwrap();
        assert_eq!(
            (&created["resultType"], &created["status"]),
            (&json!("task"), &json!("working"))
        );
        assert_eq!((&created["ttlMs"], &created["pollIntervalMs"]), (&json!(90_000), &json!(250)));
        assert!(created["createdAt"].as_str().unwrap().ends_with('Z'));
        assert_eq!(id.len(), 32);
        assert_ne!(client.start("add", json!({"a": 1, "b": 1})).await, id);

        let working = client.get(id).await;
        assert_eq!(
            (&working["resultType"], &working["status"]),
            (&json!("complete"), &json!("working"))
        );
        assert!(working.get("result").is_none());
        gate.open();
        let done = client.until(id, "status", "completed").await;
        assert_eq!(text_of(&done), "passed");
        assert_eq!(done["createdAt"], created["createdAt"]);
        assert_eq!(client.get(id).await, done);
    });
}

#[test]
fn a_blocking_tool_keeps_its_structured_result() {
    run(async {
        let client = Follower::of(server().0);
        let id = client.start("add", json!({"a": 2, "b": 3})).await;
        let done = client.until(&id, "status", "completed").await;
        assert_eq!(done["result"]["structuredContent"], json!({"sum": 5}));
    });
}

#[test]
fn the_extension_is_offered_only_by_a_server_with_a_task_and_only_to_modern_clients() {
    run(async {
        let modern = Peer::connect(server().0, MODERN).await;
        assert_eq!(modern.greeting["capabilities"]["extensions"], json!({EXTENSION: {}}));
        for peer in
            [Peer::connect(server().0, LEGACY).await, Peer::connect(bare_server(), MODERN).await]
        {
            assert!(!peer.greeting.to_string().contains(EXTENSION), "{}", peer.greeting);
        }
    });
}

#[test]
fn other_clients_get_an_ordinary_call_or_a_refusal() {
    run(async {
        let modern = Peer::connect(server().0, MODERN).await;
        // A declaration in a legacy handshake counts for nothing.
        let (mut legacy, mut hello) =
            (Peer::open(server().0, LEGACY), Peer::hello(LEGACY.as_str()));
        hello["capabilities"] = capabilities();
        legacy.result("initialize", hello).await;
        for (mut peer, code) in [(modern, -32021), (legacy, -32601)] {
            assert_eq!(peer.call("add", json!({"a": 2, "b": 3})).await.json(), json!({"sum": 5}));
            let refusal = peer.call("insist", json!({})).await;
            assert_eq!(refusal.code(), -32021);
            let needed = &refusal.error()["data"]["requiredCapabilities"];
            assert_eq!(*needed, json!({"extensions": {EXTENSION: {}}}));
            for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
                assert_eq!(peer.request(method, json!({"taskId": "x"})).await.code(), code);
            }
        }
        let client = Follower::of(server().0);
        client.until(&client.start("insist", json!({})).await, "status", "completed").await;
    });
}

#[test]
fn a_call_that_is_refused_makes_no_task() {
    run(async {
        let server =
            server().0.max_tasks(1).around(|call: mcp::Call, next: mcp::Next| async move {
                if call.name() == "wait" {
                    mcp::bail!("not today");
                }
                next.run(call).await
            });
        let client = Follower::of(server);
        assert_mentions(&client.0.call("add", json!({"a": 1})).await.failure(), &["b: missing"]);
        assert_mentions(&client.0.call("wait", json!({})).await.failure(), &["not today"]);
        let id = client.start("add", json!({"a": 1, "b": 2})).await;
        client.until(&id, "status", "completed").await;
    });
}

#[test]
fn start_task_needs_the_mark() {
    run(async {
        let failure = Follower::of(server().0).0.call("unmarked", json!({})).await.failure();
        assert_mentions(&failure, &["`unmarked`", "task(deferred)"]);
        mcp::Context::detached().start_task().await.unwrap();
    });
}

#[test]
fn progress_becomes_the_status_message_and_nothing_else_is_sent() {
    run(async {
        let (server, gate) = server();
        let handle = server.handle();
        let mut peer = Peer::connect(server.redact("hunter2"), MODERN).await;
        peer.set_log_level("debug").await;
        let call = declaring(json!({"name": "count", "_meta": {"progressToken": 1}}));
        let get = declaring(json!({"taskId": peer.result("tools/call", call).await["taskId"]}));
        for message in ["Reading [redacted] (1/1000)", "10/1000"] {
            crate::harness::eventually(message, async || {
                peer.result("tasks/get", get.clone()).await["statusMessage"] == message
            })
            .await;
            gate.open();
        }
        peer.assert_silent().await;
        assert_eq!(handle.drops().total(), 0);
    });
}

#[test]
fn the_requests_id_is_free_and_no_longer_cancels() {
    run(async {
        let (server, gate) = server();
        let mut peer = Peer::connect(server, MODERN).await;
        let call = peer.build("tools/call", declaring(json!({"name": "wait"})));
        let mut tasks = Vec::new();
        for _ in 0..2 {
            peer.send(&call).await;
            tasks.push(peer.finish(&call["id"]).await.result()["taskId"].clone());
            peer.cancel(&call["id"]).await;
        }
        peer.assert_silent().await;
        gate.open();
        gate.open();
        for id in tasks {
            crate::harness::eventually("it completes", async || {
                let task = peer.result("tasks/get", declaring(json!({"taskId": id}))).await;
                task["status"] == "completed"
            })
            .await;
        }
    });
}

#[test]
fn a_task_outlives_its_connection_and_many_leases() {
    run(async {
        let (server, gate) = server();
        let endpoint = Endpoint::in_process(server.task_lease(Duration::from_millis(600)));
        let id = Follower::at(&endpoint).start("wait", json!({})).await;
        sleep(Duration::from_secs(2)).await;
        gate.open();
        Follower::at(&endpoint).until(&id, "status", "completed").await;
        assert_eq!(gate.entries(), 1);
    });
}

#[test]
fn malformed_requests_and_unknown_ids_are_refused() {
    run(async {
        let client = Follower::of(server().0);
        let id = client.start("wait", json!({})).await;
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            for unknown in ["0".repeat(32), "*".into(), "a".repeat(4000)] {
                let refusal = client.request(method, &unknown, json!({})).await;
                assert_eq!(refusal.code(), -32602);
                assert!(refusal.response.to_string().len() < 500);
            }
            assert_eq!(client.0.request(method, json!({"taskId": 7})).await.code(), -32602);
            let draft = || client.draft(method, &id, json!({}));
            for wrong in [draft().header("mcp-name", "another"), draft().without("mcp-name")] {
                assert_eq!(wrong.send().await.finish().await.code(), -32020);
            }
        }
        for answers in [Value::Null, json!([])] {
            assert_eq!(client.request("tasks/update", &id, answers).await.code(), -32602);
        }
        assert_eq!(client.get(&id).await["status"], "working");
    });
}

#[test]
fn a_period_of_zero_stops_the_start() {
    run(async {
        let error = bare_server().task_lease(Duration::ZERO).try_http_service().unwrap_err();
        assert_mentions(&error.to_string(), &["`task_lease`", "1 ms"]);
    });
}

#[test]
fn a_tool_that_needs_a_task_is_not_listed_for_a_legacy_client() {
    run(async {
        for (revision, is_listed) in [(LEGACY, false), (MODERN, true)] {
            let mut peer = Peer::connect(server().0, revision).await;
            let list = peer.result("tools/list", json!({})).await;
            let has = |name| list["tools"].as_array().unwrap().iter().any(|t| t["name"] == name);
            assert_eq!((has("insist"), has("wait")), (is_listed, true));
        }
    });
}
