//! Progress, logs, operations, custom notifications and drops.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use mcp::{Client, Direction, DropReason, Level, Log, Progress, Revision};
use serde_json::{Value, json};

use crate::fixtures::{Indexed, Seen, server};
use crate::mock::{Mock, log, notification, progress, settle, start, text};
use crate::support::{ERAS, LEGACY, MODERN};

fn drops_of(client: &Client) -> Vec<(String, DropReason, u64)> {
    let drops = client.drops();
    assert!(drops.iter().all(|dropped| dropped.direction() == Direction::Inbound));
    drops.iter().map(|drop| (drop.method().into(), drop.reason(), drop.count())).collect()
}

#[tokio::test(start_paused = true)]
async fn callbacks_of_a_call_run_in_order_before_it_resolves() {
    for &revision in Revision::ALL {
        let seen = Seen::new();
        let client = Client::builder().revision(revision).connect_server(server()).await.unwrap();
        let call = client.call("index", json!({"files": 2}));
        call.on_progress(seen.keep(|p: Progress| format!("{}%", p.percent().unwrap())))
            .on_log(seen.keep(|log: Log| format!("{}: {log}", log.logger().unwrap())))
            .await
            .unwrap();
        assert_eq!(seen.take(), ["index: file 1", "50%", "index: file 2", "100%"], "{revision}");
    }
}

#[tokio::test(start_paused = true)]
async fn callbacks_of_the_client_also_run_before_the_call_resolves() {
    for revision in ERAS {
        let seen = Seen::new();
        let builder = Client::builder().revision(revision).log_level(Level::Debug);
        let builder = builder.on_log(seen.keep(|log: Log| {
            std::thread::sleep(Duration::from_millis(5));
            format!("{:?} {}", log.level(), log.data())
        }));
        let client = builder.connect_server(server()).await.unwrap();
        client.call("index", json!({"files": 1})).await.unwrap();
        assert_eq!(seen.take(), [r#"Debug "starting""#, r#"Info "file 1""#]);
    }
}

#[tokio::test(start_paused = true)]
async fn updates_in_the_same_read_as_the_result_come_first() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        let seen = Seen::new();
        let call = start(client.call("t", ()).on_progress(seen.keep(|p: Progress| {
            std::thread::sleep(Duration::from_millis(5));
            p.done()
        })));
        let request = mock.expect("tools/call").await;
        let [a, b, c] = [1, 2, 3].map(|done| progress(&request, done));
        mock.send_raw(&format!("{a}\n{b}\n{c}\n{}\n", mock.response(&request, text("")))).await;
        call.await.unwrap().unwrap();
        assert_eq!(seen.take(), [1.0, 2.0, 3.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn operations_are_the_running_calls_with_their_latest_progress() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let call = start(client.call("slow", ()));
    let slow = mock.expect("tools/call").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let _read = start(client.read("notes://a"));
    mock.expect("resources/read").await;
    mock.send(progress(&slow, 1)).await;
    mock.send(progress(&slow, 2)).await;
    settle().await;
    let operations = client.operations();
    let summary: Vec<_> = (operations.iter())
        .map(|o| (o.method(), o.name(), o.progress().map(Progress::done), o.elapsed().as_secs()))
        .collect();
    let expected = [("tools/call", "slow", Some(2.0), 3), ("resources/read", "notes://a", None, 0)];
    assert_eq!(summary, expected);
    mock.reply(&slow, text("")).await;
    call.await.unwrap().unwrap();
    assert_eq!(
        client.operations().iter().map(|o| o.id()).collect::<Vec<_>>(),
        [operations[1].id()]
    );
}

#[tokio::test(start_paused = true)]
async fn log_is_tied_to_its_call_only_where_that_is_known() {
    let seen = Seen::new();
    let builder = Client::builder().on_log(seen.keep(|log: Log| log.operation()));
    let (client, mut mock) = Mock::connect(builder, LEGACY).await;
    let mut calls = Vec::new();
    for (tool, logger) in [("a", "db"), ("b", "b"), ("b", "b"), ("c", "db")] {
        calls.push(start(client.call(tool, ())));
        mock.expect("tools/call").await;
        mock.send(log(logger, "hello")).await;
        settle().await;
    }
    let ids: Vec<_> = client.operations().iter().map(|operation| Some(operation.id())).collect();
    assert_eq!(seen.take(), [ids[0], ids[1], None, None]);
}

#[tokio::test]
async fn blocked_callback_stalls_no_other_call() {
    let (release, held) = mpsc::channel::<()>();
    let (entered, mut inside) = tokio::sync::mpsc::unbounded_channel();
    let client = Client::builder().connect_server(server()).await.unwrap();
    let blocked = start(client.call("index", json!({"files": 1})).on_progress(move |_| {
        entered.send(()).unwrap();
        let _ = held.recv();
    }));
    inside.recv().await;
    let seen = Seen::new();
    let other = client.call("index", json!({"files": 2})).on_progress(seen.all());
    tokio::time::timeout(Duration::from_secs(20), other).await.unwrap().unwrap();
    assert_eq!((seen.take().len(), blocked.is_finished()), (2, false));
    drop(release);
    blocked.await.unwrap().unwrap();
}

#[tokio::test]
async fn blocked_notification_callback_stalls_no_call() {
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let builder = Client::builder().on_notification(move |_: Indexed| {
        let _ = held.lock().unwrap().recv();
    });
    let client = builder.connect_server(server()).await.unwrap();
    let other = start(client.call("plod", json!({"steps": 4})).on_progress(drop));
    let _notifying = start(client.call("index", json!({"files": 1})));
    tokio::time::timeout(Duration::from_secs(20), other).await.unwrap().unwrap().unwrap();
    drop(release);
}

#[tokio::test(start_paused = true)]
async fn panicking_callbacks_end_neither_the_call_nor_the_connection() {
    let seen = Seen::new();
    let builder = Client::builder().on_log(|_| panic!("in the log callback"));
    let builder = builder.on_notification(|_: Indexed| panic!("in the notification callback"));
    let client = builder.connect_server(server()).await.unwrap();
    for _ in 0..2 {
        let call =
            client.call("index", json!({"files": 2})).on_progress(seen.keep(|p: Progress| {
                assert!(p.done() > 1.0, "in the progress callback");
                p.message().map(String::from)
            }));
        assert!(!call.await.unwrap().is_error());
        assert_eq!(seen.take(), [Some("indexing".into())]);
    }
}

#[tokio::test(start_paused = true)]
async fn custom_notifications_travel_both_ways_in_order() {
    for revision in ERAS {
        let (at_server, at_client) = (Seen::<Indexed>::new(), Seen::<Indexed>::new());
        let builder = Client::builder().revision(revision).on_notification(at_client.all());
        let client =
            builder.connect_server(server().on_notification(at_server.all())).await.unwrap();
        for files in 0..3 {
            client.notify(&Indexed { files }).await.unwrap();
            client.call("index", json!({"files": files})).await.unwrap();
        }
        settle().await;
        let expected = [0, 1, 2].map(|files| Indexed { files });
        assert_eq!(at_server.take(), expected);
        assert_eq!(at_client.take(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn catch_all_gets_what_nothing_else_handles() {
    let seen = Seen::new();
    let keep = seen.all();
    let builder = Client::builder().on_notification(|_: Indexed| ());
    let builder =
        builder.on_other_notification(move |method, params| keep(json!([method, params])));
    let (client, mut mock) = Mock::connect(builder, LEGACY).await;
    mock.send(notification("acme/indexed", json!({"files": 1}))).await;
    mock.send(notification("acme/other", json!({"x": 1}))).await;
    settle().await;
    assert_eq!(seen.take(), [json!(["acme/other", {"x": 1}])]);
    assert_eq!(client.drops().total(), 0);
}

#[tokio::test(start_paused = true)]
async fn every_drop_is_counted_with_its_reason() {
    let builder = Client::builder().on_notification(|_: Indexed| ()).on_log(drop);
    let (client, mut mock) = Mock::connect(builder, LEGACY).await;
    let seen = Seen::new();
    let call = start(client.call("t", ()).on_progress(seen.keep(|p: Progress| p.done())));
    let request = mock.expect("tools/call").await;
    for done in [5, 3, 5, 6] {
        mock.send(progress(&request, done)).await;
    }
    mock.reply(&request, text("")).await;
    call.await.unwrap().unwrap();
    mock.send(progress(&request, 7)).await;
    mock.send(notification("acme/unknown", json!({}))).await;
    mock.send(notification("notifications/message", json!({"level": "loud"}))).await;
    mock.send(notification("acme/indexed", json!({"files": "many"}))).await;
    settle().await;
    assert_eq!(seen.take(), [5.0, 6.0]);
    let expected = [
        ("notifications/progress", DropReason::IllegalProgress, 2),
        ("notifications/progress", DropReason::RequestEnded, 1),
        ("acme/unknown", DropReason::Unhandled, 1),
        ("notifications/message", DropReason::BadParams, 1),
        ("acme/indexed", DropReason::BadParams, 1),
    ];
    assert_eq!(drops_of(&client), expected.map(|(method, why, count)| (method.into(), why, count)));
}

#[tokio::test(start_paused = true)]
async fn invented_methods_are_counted_in_bounded_memory() {
    let (client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    for n in 0..3000 {
        mock.send(notification(&format!("acme/{n}"), Value::Null)).await;
    }
    settle().await;
    assert_eq!(client.drops().total(), 3000);
    assert!(drops_of(&client).len() < 1000);
}

#[tokio::test]
async fn flood_behind_a_blocked_callback_is_dropped_and_counted() {
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let builder = Client::builder().on_other_notification(move |_, _| {
        let _ = held.lock().unwrap().recv();
    });
    let (connecting, mut mock) = Mock::accept(builder.revision(LEGACY), LEGACY);
    let initialize = mock.expect("initialize").await;
    mock.welcome(&initialize, &json!({})).await;
    mock.expect("notifications/initialized").await;
    let client = connecting.await.unwrap().unwrap();
    let line = format!("{}\n", notification("acme/big", json!({"text": "x".repeat(1 << 20)})));
    for _ in 0..24 {
        mock.send_raw(&line).await;
    }
    mock.send(json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).await;
    assert_eq!(mock.next().await["id"], 1);
    assert_eq!(drops_of(&client)[0].1, DropReason::QueueFull);
    drop(release);
}
