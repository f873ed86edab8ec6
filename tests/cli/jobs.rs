//! Jobs that are followed, cancelled, or left running.

use serde_json::json;

use crate::ERAS;
use crate::process::{fixture, line_with, listen, program, run};

#[tokio::test]
async fn a_job_is_one_call_and_each_warning_is_shown_once() {
    for revision in ERAS {
        let mut command = fixture(&["call", "reindex", "--revision", revision]);
        let ran = run(command.env("FIXTURE", "jobs")).await;
        assert_eq!(ran.success(), "[1,2]\n");
        let expected = [
            "progress  33% 1/3 hashing",
            " warning skipped a.bin",
            "progress  66% 2/3 hashing",
            " warning wait_for_job: skipped a very long name",
            "progress 100% 3/3 hashing",
            " warning skipped b.bin",
        ];
        assert_eq!(Vec::from_iter(ran.stderr.lines()), expected);
    }
}

#[tokio::test]
async fn json_has_the_warnings_beside_the_result() {
    let printed = run(fixture(&["call", "reindex", "--json"]).env("FIXTURE", "jobs")).await.json();
    assert_eq!(printed["structuredContent"], json!({"result": [1, 2]}));
    assert_eq!(printed["warnings"], json!(["skipped a.bin", "skipped a very…", "skipped b.bin"]));
}

#[tokio::test]
async fn a_detached_job_is_resumed_or_cancelled_by_its_ticket() {
    let (mut server, url) = listen("jobs").await;
    let mcp = async |words: &[&str]| run(program("mcp", words).args(["--url", &url])).await;
    assert_eq!(mcp(&["call", "reindex", "--detach"]).await.success(), "job_a-1\n");
    assert_eq!(mcp(&["resume", "job_a-1"]).await.success(), "[1,2]\n");
    assert_eq!(mcp(&["cancel", "job_endless-1"]).await.success(), "");
    line_with(&mut server.stderr, "stopped job_endless-1").await;
    mcp(&["cancel", "job_invented"]).await.assert_failed(1, "No such job");
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_cancels_the_job() {
    use crate::process::{finish, interrupt};

    for revision in ERAS {
        let words = ["call", "endless", "--revision", revision];
        let mut own = fixture(&words).env("FIXTURE", "jobs").spawn().unwrap();
        line_with(&mut own.stderr, "waiting").await;
        interrupt(&own);
        finish(own).await.assert_failed(130, "stopped job_endless-2");

        let (mut server, url) = listen("jobs").await;
        let mut remote = program("mcp", &words).args(["--url", &url]).spawn().unwrap();
        line_with(&mut remote.stderr, "waiting").await;
        interrupt(&remote);
        finish(remote).await.assert_failed(130, "cancelled");
        line_with(&mut server.stderr, "stopped job_endless-2").await;
    }
}
