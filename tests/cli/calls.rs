//! What `call` prints where no terminal is attached.

use mcp::Revision;
use serde_json::{Value, json};

use crate::process::{fixture, run, through_binary};

const STEPS: &str = "progress  25% 1/4 first\n warning careful\n    info db: stored\n";

#[tokio::test]
async fn feedback_is_plain_lines_on_stderr_and_the_result_is_on_stdout() {
    for revision in ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let words = ["call", "steps", "total=4", "--revision", revision];
        for mut command in [fixture(&words), through_binary(&words)] {
            let ran = run(&mut command).await;
            assert_eq!((ran.success(), ran.stderr.as_str()), ("done\n", STEPS), "{revision}");
        }
    }
}

#[tokio::test]
async fn serve_cli_does_the_same_in_the_callers_runtime() {
    let ran = run(fixture(&["call", "steps", "total=4"]).env("FIXTURE", "in-runtime")).await;
    assert_eq!((ran.success(), ran.stderr.as_str()), ("done\n", STEPS));
    run(fixture(&["--http", "nowhere"]).env("FIXTURE", "in-runtime"))
        .await
        .assert_failed(1, "cannot listen on nowhere");
}

#[tokio::test]
async fn the_log_level_and_the_revision_can_be_chosen() {
    let ran = run(&mut fixture(&["call", "steps", "--log-level", "debug"])).await;
    assert!(ran.stderr.starts_with("   debug detail\nprogress 1 first\n"), "{ran:?}");
    let ran = run(&mut fixture(&["call", "steps", "--log-level", "error"])).await;
    assert_eq!(ran.stderr, "progress 1 first\n");

    let listed = run(&mut fixture(&["list", "--json", "--revision", "2024-11-05"])).await.json();
    let spoken: Revision = listed["protocolVersion"].as_str().unwrap().parse().unwrap();
    assert_eq!(spoken.as_str(), "2024-11-05");
}

#[tokio::test]
async fn a_failure_exits_with_one() {
    for level in ["info", "emergency"] {
        let ran = run(&mut fixture(&["call", "fail", "--log-level", level])).await;
        assert_eq!((ran.code, &*ran.stderr), (Some(1), "error: the disk is full\n"));
    }
    run(&mut fixture(&["call", "absent", "x=1"])).await.assert_failed(1, "absent");

    let ran = run(&mut fixture(&["call", "fail", "--json"])).await;
    let expected =
        json!({"content": [{"type": "text", "text": "the disk is full"}], "isError": true});
    assert_eq!((ran.code, ran.stdout.parse::<Value>().unwrap()), (Some(1), expected));
}

#[tokio::test]
async fn binary_content_is_named_and_json_has_it_whole() {
    assert_eq!(
        run(&mut fixture(&["call", "draw"])).await.success(),
        "[image, image/png, 4 bytes]\n"
    );
    let result = run(&mut fixture(&["call", "draw", "--json"])).await.json();
    assert_eq!(result["content"][0]["data"], "MTIzNA==");
}

#[tokio::test]
async fn a_time_limit_cancels_the_call() {
    for limit in ["--timeout", "--idle-timeout"] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = fixture(&["call", "linger", "path=marker", limit, "1s"]);
        run(command.current_dir(&folder)).await.assert_failed(1, "of 1s");
        assert!(folder.path().join("marker").exists());
    }
}

#[tokio::test]
async fn control_characters_from_the_server_are_shown_as_escapes() {
    for words in [
        &["call", "hostile", "fails=false"][..],
        &["call", "hostile", "fails=false", "--json"],
        &["call", "hostile", "fails=true"],
        &["read", "fixture://text"],
        &["list"],
    ] {
        let ran = run(fixture(words).env("FIXTURE", "awkward")).await;
        let all = format!("{}{}", ran.stdout, ran.stderr);
        assert!(all.contains(r"a\u001b]0;title\u0007b"), "{ran:?}");
        assert!(!all.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{ran:?}");
        assert!(!ran.stderr.contains("\nerror: forged"), "{ran:?}");
    }
}

#[tokio::test]
async fn json_and_raw_keep_the_exact_text() {
    let raw = run(&mut fixture(&["read", "fixture://text", "--raw"])).await;
    assert!(raw.success().starts_with("a\u{1b}]0;title\u{7}b\rc\u{9b}"));
    let result = run(&mut fixture(&["call", "hostile", "fails=false", "--json"])).await.json();
    assert_eq!(result["content"][0]["text"], raw.stdout);
}
