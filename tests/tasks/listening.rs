//! Status notifications.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fixtures::server;
use crate::harness::{Follower, run, text_of};
use crate::web::Reply;

pub async fn listen(client: &Follower, filter: Value) -> Reply {
    client.0.draft("subscriptions/listen", json!({"notifications": filter})).send().await
}

#[test]
fn a_listener_hears_each_state_of_its_tasks_once_beside_other_changes() {
    run(async {
        let (server, gate) = server();
        let handle = server.handle();
        let client = Follower::of(server.task_lease(Duration::from_millis(900)));
        let id = client.start("wait", json!({})).await;
        let filter = json!({"taskIds": [id, id, "unknown"], "toolsListChanged": true});
        let mut stream = listen(&client, filter).await;
        let ack = stream.next().await;
        assert_eq!(
            ack["params"]["notifications"],
            json!({"taskIds": [id], "toolsListChanged": true})
        );
        let first = stream.next().await;
        assert_eq!(first["method"], "notifications/tasks");
        assert_eq!(first["params"]["status"], "working");
        assert_eq!(first["params"]["_meta"], ack["params"]["_meta"]);

        client.start("insist", json!({})).await;
        let mut others = stream.until_quiet(Duration::from_secs(1)).await;
        // A store that has just connected may ask listeners to refresh.
        others.retain(|message| message["method"] == "notifications/tasks");
        assert_eq!(others, [] as [Value; 0]);
        gate.open();
        let last = stream.next().await;
        assert_eq!(last["params"]["status"], "completed");
        assert_eq!(text_of(&last["params"]), "passed");
        handle.remove_tool("add");
        assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
        handle.shutdown();
        assert_eq!(stream.finish().await.result()["resultType"], "complete");
    });
}

#[test]
fn a_task_that_ended_before_the_stream_opened_is_reported() {
    run(async {
        let client = Follower::of(server().0);
        let id = client.start("wait", json!({})).await;
        client.cancel(&id).await;
        let mut stream = listen(&client, json!({"taskIds": [id]})).await;
        stream.next().await;
        assert_eq!(stream.next().await["params"]["status"], "cancelled");
    });
}

#[test]
fn a_filter_must_be_well_formed_bounded_and_declared() {
    run(async {
        let mut client = Follower::of(server().0);
        for ids in [json!("one"), json!([1]), json!(vec!["x"; 257])] {
            assert_eq!(
                listen(&client, json!({"taskIds": ids})).await.finish().await.code(),
                -32602
            );
        }
        client.0.capabilities = json!({});
        assert_eq!(listen(&client, json!({"taskIds": ["x"]})).await.finish().await.code(), -32021);
    });
}
