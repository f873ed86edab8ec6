//! Timeouts, cancellation and the end of a connection.

use std::time::Duration;

use mcp::{Client, ErrorKind};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::fixtures::{Seen, server};
use crate::mock::{Mock, log, progress, settle, start, text};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn steady_progress_keeps_a_call_alive_without_a_callback() {
    for revision in ERAS {
        let client = Client::builder().revision(revision).connect_server(server()).await.unwrap();
        let call = client.call("plod", json!({"steps": 20})).idle_timeout(SECOND / 5);
        assert_eq!(call.await.unwrap().text(), "arrived");
    }
}

#[tokio::test(start_paused = true)]
async fn silence_ends_a_call_after_a_minute_and_cancels_it() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        let (call, began) = (start(client.call("t", ())), Instant::now());
        let request = mock.expect("tools/call").await;
        let error = call.await.unwrap().unwrap_err();
        assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::TimedOut, 60));
        assert_mentions(&error.to_string(), &["idle_timeout"]);
        mock.assert_cancelled(&request).await;
        assert_eq!(mock.next_within(3600 * SECOND).await, None, "it is not sent again");
    }
}

#[tokio::test(start_paused = true)]
async fn only_its_own_progress_resets_the_idle_timeout() {
    let builder = Client::builder().on_log(drop).idle_timeout(10 * SECOND);
    let (client, mut mock) = Mock::connect(builder, MODERN).await;
    let (call, began) = (start(client.call("quiet", ())), Instant::now());
    let quiet = mock.expect("tools/call").await;
    let _other = start(client.call("busy", ()));
    let busy = mock.expect("tools/call").await;
    sleep(4 * SECOND).await;
    mock.send(progress(&quiet, 1)).await;
    sleep(4 * SECOND).await;
    mock.send(progress(&busy, 1)).await;
    mock.send(log("quiet", "still here")).await;
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(began.elapsed().as_secs(), 14);
}

#[tokio::test(start_paused = true)]
async fn nothing_resets_the_overall_timeout() {
    let set_on_builder = (Client::builder().timeout(90 * SECOND), None, 90);
    let set_on_call = (Client::builder().timeout(90 * SECOND), Some(130 * SECOND), 130);
    for (builder, own, expected) in [(Client::builder(), None, 600), set_on_builder, set_on_call] {
        let (client, mut mock) = Mock::connect(builder, LEGACY).await;
        let call = own.into_iter().fold(client.call("t", ()), |call, own| call.timeout(own));
        let (call, began) = (start(call), Instant::now());
        let request = mock.expect("tools/call").await;
        let reporting = async {
            for done in 1.. {
                sleep(7 * SECOND).await;
                mock.send(progress(&request, done)).await;
            }
        };
        let error = tokio::select! {
            outcome = call => outcome.unwrap().unwrap_err(),
            () = reporting => unreachable!(),
        };
        assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::TimedOut, expected));
        mock.assert_cancelled(&request).await;
    }
}

#[tokio::test(start_paused = true)]
async fn longest_duration_means_no_limit() {
    let builder = Client::builder().timeout(Duration::MAX).idle_timeout(Duration::MAX);
    let (client, mut mock) = Mock::connect(builder.probe_timeout(Duration::MAX), MODERN).await;
    let call = start(client.call("t", ()));
    let request = mock.expect("tools/call").await;
    mock.send(progress(&request, 1)).await;
    sleep(86_400 * SECOND).await;
    mock.reply(&request, text("at last")).await;
    assert_eq!(call.await.unwrap().unwrap().text(), "at last");
}

#[tokio::test(start_paused = true)]
async fn list_is_bounded_in_time_across_its_pages() {
    let (client, mut mock) = Mock::connect(Client::builder().timeout(100 * SECOND), MODERN).await;
    let began = Instant::now();
    let paging = async {
        for page in 0.. {
            let request = mock.next().await;
            sleep(30 * SECOND).await;
            mock.reply(&request, json!({"tools": [], "nextCursor": page.to_string()})).await;
        }
    };
    let error = tokio::select! {
        listed = client.list_tools() => listed.unwrap_err(),
        () = paging => unreachable!(),
    };
    assert_eq!((error.kind(), began.elapsed().as_secs()), (ErrorKind::TimedOut, 100));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_cancels_it_and_a_late_result_does_no_harm() {
    for revision in ERAS {
        let (client, mut mock) = Mock::connect(Client::builder(), revision).await;
        drop(client.call("never awaited", ()));
        let call = start(client.call("t", ()));
        let request = mock.expect("tools/call").await;
        assert_eq!(request["params"]["name"], "t");
        call.abort();
        mock.assert_cancelled(&request).await;
        assert_eq!(client.operations(), []);
        mock.reply(&request, text("late")).await;

        let call = start(client.call("t", ()));
        mock.serve("tools/call", text("next")).await;
        assert_eq!(call.await.unwrap().unwrap().text(), "next");
        mock.assert_silent().await;
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_call_and_dropped_client_stop_the_tool() {
    for (revision, drops_client) in [(LEGACY, false), (MODERN, false), (MODERN, true)] {
        let stopped = Seen::new();
        let note = std::sync::Arc::new(stopped.all());
        let wait = mcp::Tool::new("wait", "Wait.", json!({"type": "object"}), move |_, ctx| {
            let note = note.clone();
            async move {
                let _ = tokio::spawn(async move {
                    ctx.cancelled().await;
                    note(())
                })
                .await;
                Ok("")
            }
        });
        let builder = Client::builder().revision(revision);
        let client = builder.connect_server(server().tools([wait])).await.unwrap();
        tokio::time::timeout(SECOND, client.call("wait", ())).await.unwrap_err();
        let _kept = (!drops_client).then_some(client);
        settle().await;
        assert_eq!(stopped.take().len(), 1, "{revision}");
    }
}

#[tokio::test(start_paused = true)]
async fn end_of_the_connection_fails_every_call_at_once() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let calls = [start(client.call("a", ())), start(client.call("b", ()))];
    mock.expect("tools/call").await;
    mock.expect("tools/call").await;
    let began = Instant::now();
    drop(mock);
    for call in calls.into_iter().chain([start(client.call("later", ()))]) {
        assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Connection);
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn close_fails_running_calls_and_ends_the_input_of_the_server() {
    let (client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    let call = start(client.call("t", ()));
    mock.expect("tools/call").await;
    let began = Instant::now();
    client.close().await;
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Connection);
    assert_eq!(client.list_tools().await.unwrap_err().kind(), ErrorKind::Connection);
    while mock.next_within(60 * SECOND).await.is_some() {}
    assert!(began.elapsed() < 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn server_that_stops_reading_cannot_hold_a_call_past_its_timeout() {
    let (client, _mock) = Mock::connect(Client::builder().timeout(5 * SECOND), MODERN).await;
    let began = Instant::now();
    let calls = [(); 3].map(|()| start(client.call("t", json!({"text": "x".repeat(2 << 20)}))));
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    }
    assert_eq!(began.elapsed().as_secs(), 5);
    tokio::time::timeout(60 * SECOND, client.close()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn polls_that_keep_failing_end_a_call_without_limits_with_their_cause() {
    let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
    let call = start(client.call("t", ()).idle_timeout(Duration::MAX).timeout(Duration::MAX));
    mock.serve("tools/call", json!({"resultType": "task", "taskId": "a"})).await;
    let began = Instant::now();
    loop {
        let request = mock.next().await;
        if request["method"] == "tasks/cancel" {
            break;
        }
        mock.refuse(&request, -32603, json!(null)).await;
        assert!(began.elapsed().as_secs() < 70);
    }
    assert!(began.elapsed().as_secs() >= 60);
    assert_eq!(call.await.unwrap().unwrap_err().code(), Some(-32603));
}
