//! Our client and `Tester` see a job as one long call.

use std::sync::{Arc, Mutex};

use mcp::testing::Tester;
use mcp::{Client, Revision};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::fixtures::*;
use crate::support::ERAS;

#[tokio::test(start_paused = true)]
async fn the_client_gets_the_result_the_warnings_and_unbroken_progress() {
    for &revision in Revision::ALL {
        let client = Client::builder().revision(revision).connect_server(server().0).await.unwrap();
        let steps = Arc::new(Mutex::new(Vec::new()));
        let seen = steps.clone();
        let call = client.call("hash_once", json!({"files": 35}));
        let call = call
            .on_progress(move |report| seen.lock().unwrap().push((report.done(), report.total())));
        let output = call.await.unwrap();
        assert_eq!(output.structured::<Vec<u32>>().unwrap(), [35]);
        assert_eq!(output.warnings(), ["Skipped a.bin: it is not text."]);
        let steps = steps.lock().unwrap();
        assert!(steps.is_sorted_by(|a, b| a.0 < b.0) && steps.len() >= 30, "{steps:?}");
        assert_eq!(steps.last(), Some(&(35.0, Some(35.0))));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_cancels_the_job() {
    for revision in ERAS {
        let (server, runs) = server();
        let client = Client::builder().revision(revision).connect_server(server).await.unwrap();
        assert!(timeout(25 * SECOND, client.call("hash", json!({"files": 99}))).await.is_err());
        sleep(SECOND).await;
        assert_eq!(runs.counts(), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tester_has_one_transcript_or_the_raw_status() {
    let call = Tester::new(server().0).await.call("hash", json!({"files": 25})).await;
    assert_eq!(call.log_lines().len(), 26);
    let tester = Tester::new(server().0).await.without_following_jobs();
    let call = tester.call("hash", json!({"files": 25})).await;
    assert!(call.result().unwrap().text().starts_with("Still running"));
}
