//! A modern call ends with its response; a legacy call ends when its own session says so.

use serde_json::json;
use tokio::time::sleep;

use crate::fixtures::*;
use crate::support::{ERAS, LEGACY, MODERN};
use crate::web::Endpoint;

/// C03
#[tokio::test]
async fn closing_a_modern_stream_cancels_that_call_alone() {
    let (server, probe) = probed();
    let (endpoint, _serving) = Endpoint::listen(server).await;
    let (closed, _) = start_chatty(&endpoint.client(MODERN), "closed").await;
    let (kept, _) = start_chatty(&endpoint.client(MODERN), "kept").await;
    probe.wait_for("closed started").await;
    drop(closed);
    probe.wait_for("closed dropped").await;
    probe.release();
    assert_eq!(kept.finish().await.text(), "kept");
}

/// C03
#[tokio::test]
async fn hanging_up_before_any_answer_cancels_a_modern_call() {
    let (server, probe) = probed();
    // No keep-alive comment may be what reveals the closed connection.
    let (endpoint, _serving) = Endpoint::listen(server.keep_alive_interval(3600 * SECOND)).await;
    let call =
        tokio::spawn(endpoint.client(MODERN).draft_call("quiet", json!({"label": "a"})).send());
    probe.wait_for("a started").await;
    call.abort();
    probe.wait_for("a dropped").await;
}

#[tokio::test(start_paused = true)]
async fn shielded_work_outlives_a_closed_response() {
    let (server, probe) = probed();
    let client = Endpoint::in_process(server).client(MODERN);
    let reply = client.draft_call("pay", json!({})).send().await;
    probe.wait_for("payment started").await;
    drop(reply);
    sleep(SECOND).await;
    probe.release();
    probe.wait_for("payment finished").await;
}

#[tokio::test(start_paused = true)]
async fn a_legacy_call_outlives_its_connection() {
    let (server, probe) = probed();
    let client = Endpoint::in_process(server.max_queued_output(16_000)).connect(LEGACY).await;
    drop(start_chatty(&client, "a").await);
    drop(client.draft_call("flood", json!({"count": 200})).send().await);
    sleep(SECOND).await;
    probe.release();
    probe.wait_for("a finished").await;
    probe.wait_for("flood finished").await;
}

#[tokio::test(start_paused = true)]
async fn a_legacy_cancellation_ends_the_stream_without_a_response() {
    let (server, probe) = probed();
    let client = Endpoint::in_process(server).connect(LEGACY).await;
    let (reply, early) = start_chatty(&client, "a").await;
    let cancellation = json!({"requestId": early[0]["params"]["progressToken"]});
    assert_eq!(client.notify("notifications/cancelled", cancellation).await.status, 202);
    probe.wait_for("a dropped").await;
    assert_eq!(methods(&reply.until_closed().await), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_legacy_call_cancelled_before_it_spoke_gets_an_empty_stream() {
    let (server, probe) = probed();
    let client = Endpoint::in_process(server).connect(LEGACY).await;
    let request = client.build("tools/call", json!({"name": "quiet", "arguments": {"label": "a"}}));
    let call = tokio::spawn(client.post(&request).send());
    probe.wait_for("a started").await;
    client.notify("notifications/cancelled", json!({"requestId": request["id"]})).await;
    let reply = call.await.unwrap();
    assert_eq!((reply.status, reply.is_stream()), (200, true));
    assert_eq!(methods(&reply.until_closed().await), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nobody_can_cancel_the_call_of_another() {
    for (owner, stranger) in ERAS.into_iter().flat_map(|owner| ERAS.map(|other| (owner, other))) {
        let (server, probe) = probed();
        let endpoint = Endpoint::in_process(server);
        let (reply, early) = start_chatty(&endpoint.connect(owner).await, "a").await;
        let cancellation = json!({"requestId": early[0]["params"]["progressToken"]});
        endpoint.connect(stranger).await.notify("notifications/cancelled", cancellation).await;
        sleep(SECOND).await;
        probe.release();
        assert_eq!(reply.finish().await.text(), "a");
    }
}
