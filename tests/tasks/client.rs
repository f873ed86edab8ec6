//! This crate's client, following tasks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp::testing::Tester;
use mcp::{Answer, Client, ClientBuilder, ErrorKind, Started};
use serde_json::json;

use crate::fixtures::{self, Gate};
use crate::harness::{eventually, run};

async fn connect(builder: ClientBuilder) -> (Client, Arc<Gate>) {
    let (server, gate) = fixtures::server();
    let server = server.task_poll_interval(Duration::from_millis(20));
    (builder.connect_server(server).await.unwrap(), gate)
}

async fn detach(client: &Client, tool: &str) -> String {
    match client.call(tool, ()).detach().await.unwrap() {
        Started::Task(id) => id,
        other => panic!("no task: {other:?}"),
    }
}

#[test]
fn a_call_gives_the_result_of_its_task() {
    run(async {
        let (client, _) = connect(Client::builder()).await;
        assert!(!client.call("insist", ()).await.unwrap().is_error());
        let sum = client.call("add", json!({"a": 2, "b": 3})).await.unwrap();
        assert_eq!(sum.text(), r#"{"sum":5}"#);
    });
}

#[test]
fn failures_are_the_same_as_in_an_ordinary_call() {
    run(async {
        let (client, _) = connect(Client::builder()).await;
        let fail = |how| client.call("fail", json!({ "how": how }));
        assert!(fail("tool").await.unwrap().is_error());
        let error = fail("protocol").await.unwrap_err();
        assert_eq!((error.code(), error.data()), (Some(7), Some(&json!({"tried": "hunter2"}))));
        assert_eq!(fail("panic").await.unwrap_err().kind(), ErrorKind::Internal);
    });
}

#[test]
fn each_new_status_message_arrives_as_progress() {
    run(async {
        let (client, gate) = connect(Client::builder()).await;
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let call = client.call("count", ()).on_progress(move |progress| {
            let message = progress.message().unwrap().to_owned();
            record.lock().unwrap().push((progress.done(), progress.total(), message));
        });
        let steer = async {
            for ending in ["(1/1000)", "10/1000"] {
                let has_arrived =
                    || seen.lock().unwrap().last().is_some_and(|p| p.2.contains(ending));
                eventually("the status arrived", async || has_arrived()).await;
                gate.open();
            }
        };
        tokio::join!(call.into_future(), steer).0.unwrap();
        let seen = seen.lock().unwrap();
        assert_eq!(seen[0], (1.0, None, "Reading hunter2 (1/1000)".into()));
        assert!(seen.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].2 != pair[1].2));
    });
}

#[test]
fn each_question_of_a_task_is_put_to_the_handler_once() {
    run(async {
        let asked = Arc::new(Mutex::new(0));
        let builder = Client::builder().on_elicit(move |_| {
            let mut asked = asked.lock().unwrap();
            *asked += 1;
            std::future::ready(Ok(Answer::Accepted(json!({"name": asked.to_string()}))))
        });
        let (client, gate) = connect(builder).await;
        gate.open();
        assert_eq!(client.call("ask", ()).await.unwrap().text(), "1 then 2");
        let deferred = client.call("later", json!({"quick": false})).await.unwrap();
        assert_eq!(deferred.text(), "3 then 4");
        let both = client.call("ask_both", ()).await.unwrap().text();
        assert!(["5 and 6", "6 and 5"].contains(&both.as_str()), "{both}");
    });
}

#[test]
fn a_followed_call_that_is_dropped_or_times_out_cancels_its_task() {
    run(async {
        let (client, gate) = connect(Client::builder()).await;
        let expiring = client.call("wait", ()).timeout(Duration::from_millis(500));
        assert_eq!(expiring.await.unwrap_err().kind(), ErrorKind::TimedOut);
        gate.until_occupied(false).await;

        let call = client.call("wait", ()).into_future();
        tokio::time::timeout(Duration::from_millis(500), call).await.unwrap_err();
        gate.until_occupied(false).await;
        assert_eq!(gate.entries(), 2);
    });
}

#[test]
fn a_detached_task_survives_a_resume_that_gives_up() {
    run(async {
        let (client, gate) = connect(Client::builder()).await;
        let id = detach(&client, "wait").await;
        let impatient = client.resume(&id).timeout(Duration::from_millis(200));
        assert_eq!(impatient.await.unwrap_err().kind(), ErrorKind::TimedOut);
        gate.open();
        for _ in 0..2 {
            assert_eq!(client.resume(&id).await.unwrap().text(), "passed");
        }
        assert_eq!(gate.entries(), 1);
    });
}

#[test]
fn a_task_is_cancelled_by_its_id() {
    run(async {
        let (client, gate) = connect(Client::builder()).await;
        let id = detach(&client, "wait").await;
        gate.until_occupied(true).await;
        client.cancel_task(&id).await.unwrap();
        gate.until_occupied(false).await;
        assert_eq!(client.resume(&id).await.unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(client.resume("invented").await.unwrap_err().code(), Some(-32602));
    });
}

#[test]
fn a_client_without_tasks_gets_ordinary_calls() {
    run(async {
        let (client, gate) = connect(Client::builder().without_tasks()).await;
        gate.open();
        let started = client.call("wait", ()).detach().await.unwrap();
        assert!(matches!(started, Started::Finished(output) if output.text() == "passed"));
        assert_eq!(client.call("insist", ()).await.unwrap_err().code(), Some(-32021));
    });
}

#[test]
fn a_tester_sees_the_logs_of_a_task_tool_unless_it_asks_for_tasks() {
    run(async {
        let (server, gate) = fixtures::server();
        (0..2).for_each(|_| gate.open());
        let call = Tester::new(server).await.call("count", ()).await;
        assert_eq!(call.log_lines(), ["info: counting"]);

        let tester = Tester::with(Client::builder(), fixtures::server().0).await;
        assert!(tester.call("insist", ()).await.result().is_ok());
    });
}

#[test]
fn a_silent_task_is_not_idle() {
    run(async {
        let (client, gate) = connect(Client::builder()).await;
        let call = client.call("wait", ()).idle_timeout(Duration::from_secs(1));
        let release = async {
            tokio::time::sleep(Duration::from_secs(3)).await;
            gate.open();
        };
        assert_eq!(tokio::join!(call.into_future(), release).0.unwrap().text(), "passed");
    });
}

#[test]
fn a_task_that_ends_takes_its_open_question_away() {
    run(async {
        let asked = Arc::new(tokio::sync::Notify::new());
        let told = asked.clone();
        let builder = Client::builder().on_elicit(move |_| {
            told.notify_one();
            std::future::pending()
        });
        let (client, _) = connect(builder).await;
        let id = detach(&client, "ask_both").await;
        let cancel = async {
            asked.notified().await;
            client.cancel_task(&id).await.unwrap();
        };
        let (outcome, ()) = tokio::join!(client.resume(&id).into_future(), cancel);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
    });
}
