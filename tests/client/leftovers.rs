//! What a call leaves behind when it is given up, and callbacks that fall behind.

use std::time::Duration;

use mcp::{Client, Context, ErrorKind, Log, Server};
use serde_json::json;
use tokio::time::sleep;

use crate::fixtures::Seen;
use crate::mock::{Mock, log, settle, start, text};
use crate::support::{LEGACY, MODERN};

#[tokio::test(start_paused = true)]
async fn the_logs_of_a_call_that_timed_out_reach_no_other() {
    // The logger, the tool of the next call, and whether a log with that call's name is its own.
    for (logger, tool, is_told_apart) in [("db", "b", true), ("a", "b", true), ("a", "a", false)] {
        let ((client, mut mock), seen) =
            (Mock::connect(Client::builder(), LEGACY).await, Seen::new());
        let first = start(client.call("a", ()).timeout(Duration::from_secs(1)));
        let request = mock.expect("tools/call").await;
        assert_eq!(first.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
        mock.assert_cancelled(&request).await;
        let second = client.call(tool, ()).idle_timeout(Duration::MAX);
        let second = start(second.on_log(seen.keep(|log: Log| log.to_string())));
        let request = mock.expect("tools/call").await;
        for _ in 0..10 {
            mock.send(log(logger, "of the first")).await;
            sleep(Duration::from_secs(20)).await;
        }
        mock.send(log(tool, "named")).await;
        sleep(Duration::from_secs(31)).await;
        mock.send(log("db", "after a silence")).await;
        mock.reply(&request, text("")).await;
        second.await.unwrap().unwrap();
        assert_eq!(seen.take(), ["named", "after a silence"][usize::from(!is_told_apart)..]);
    }
}

/// Log a word, three times.
#[mcp::tool]
async fn say(word: String, ctx: Context) {
    for _ in 0..3 {
        ctx.info(&word).await;
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn our_server_names_the_call_of_each_log() {
    for revision in [LEGACY, MODERN] {
        let server = Server::new("s", "1").tools(mcp::tools![say]);
        let client = Client::builder().revision(revision).connect_server(server).await.unwrap();
        let heard = async |word: &str, limit| {
            let seen = Seen::new();
            let call =
                client.call("say", json!({"word": word})).timeout(Duration::from_millis(limit));
            drop(call.on_log(seen.keep(|log: Log| log.to_string())).await);
            seen.take()
        };
        heard("given up", 500).await;
        assert_eq!(
            tokio::join!(heard("a", 9000), heard("b", 9000)),
            (vec!["a".to_owned(); 3], vec!["b".to_owned(); 3])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_or_job_whose_id_comes_after_its_call_was_dropped_is_cancelled() {
    let task = json!({"resultType": "task", "taskId": "7", "status": "working"});
    let job = json!({"content": [], "_meta": {"mcp-runtime/job": {"ticket": "job_7"}}});
    for (late, method, place, id) in
        [(task, "tasks/cancel", "/taskId", "7"), (job, "tools/call", "/arguments/job", "job_7")]
    {
        for is_already_read in [false, true] {
            let (client, mut mock) = Mock::connect(Client::builder(), MODERN).await;
            let mut call = client.call("t", ()).into_future();
            let request = tokio::select! {
                _ = &mut call => panic!("nothing has answered it"),
                request = mock.expect("tools/call") => request,
            };
            if is_already_read {
                mock.reply(&request, late.clone()).await;
                settle().await;
                drop(call);
            } else {
                drop(call);
                mock.assert_cancelled(&request).await;
                mock.reply(&request, late.clone()).await;
            }
            assert_eq!(mock.expect(method).await["params"].pointer(place).unwrap(), id);
        }
    }
}

#[tokio::test]
async fn a_log_callback_of_the_builder_that_is_stuck_holds_up_no_result() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let (held, seen) = (std::sync::Mutex::new(held), Seen::new());
    let builder = Client::builder().on_log(move |_| _ = held.lock().unwrap().recv());
    let client = builder.connect_server(crate::fixtures::server()).await.unwrap();
    let call = client.call("index", json!({"files": 2000})).on_log(seen.all());
    tokio::time::timeout(Duration::from_secs(30), call).await.unwrap().unwrap();
    assert_eq!(seen.take().len(), 2000);
    drop(release);
}
