//! Ctrl-C.

use crate::ERAS;
use crate::process::{finish, fixture, interrupt, line_with, listen, program, through_binary};

#[tokio::test]
async fn it_cancels_a_call_and_lets_shielded_work_finish() {
    for revision in ERAS {
        let words = ["call", "linger", "path=marker", "--revision", revision];
        for mut command in [fixture(&words), through_binary(&words)] {
            let folder = tempfile::tempdir().unwrap();
            let mut child = command.current_dir(&folder).spawn().unwrap();
            line_with(&mut child.stderr, "started").await;
            interrupt(&child);
            finish(child).await.assert_failed(130, "cancelled");
            assert!(folder.path().join("marker").exists(), "{command:?}");
        }
    }
}

#[tokio::test]
async fn it_ends_a_question_that_waits_for_input() {
    let mut child =
        fixture(&["call", "order"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    line_with(&mut child.stderr, "question").await;
    interrupt(&child);
    finish(child).await.assert_failed(130, "cancelled");
}

#[tokio::test]
async fn it_drains_an_http_server_and_a_second_one_quits() {
    for is_patient in [true, false] {
        let (folder, (mut server, url)) = (tempfile::tempdir().unwrap(), listen("").await);
        let marker = folder.path().join("marker");
        let path = format!("path={}", marker.display());
        let mut call =
            program("mcp", &["call", "await_file", &path, "--url", &url]).spawn().unwrap();
        line_with(&mut call.stderr, "started").await;

        interrupt(&server);
        line_with(&mut server.stderr, "Ctrl-C quits").await;
        if is_patient {
            std::fs::write(marker, "").unwrap();
            assert_eq!(finish(call).await.success(), "found\n");
            finish(server).await.success();
        } else {
            interrupt(&server);
            assert_eq!(finish(server).await.code, Some(130));
            finish(call).await.assert_failed(1, "error:");
        }
    }
}
