//! The `downloads` example, against a web server on loopback.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tempfile::{TempDir, tempdir};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::process::{program, run};

const LARGE: usize = 1 << 20;

/// A command that downloads these paths into `folder`.
async fn download(folder: &TempDir, paths: &[&str]) -> Command {
    let piece = || stream::iter([Ok::<_, Infallible>("piece")]);
    let site = Router::new()
        .route("/large.bin", get(async || vec![7_u8; LARGE]))
        .route("/named/{name}", get(async || "text"))
        .route("/unsized", get(async move || Body::from_stream(piece().chain(piece()))))
        .route("/stalled", get(async move || Body::from_stream(piece().chain(stream::pending()))));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, site).into_future());

    let mut command = program("downloads", &["call", "download", "directory=."]);
    command.args(paths.iter().map(|path| format!("urls=http://{address}{path}")));
    command.current_dir(folder);
    command
}

fn names_in(folder: &TempDir) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_batch_goes_on_past_a_failure_with_rising_progress() {
    let folder = tempdir().unwrap();
    let paths = ["/large.bin", "/absent", "/unsized", "/named/a%20b.txt"];
    let ran = run(download(&folder, &paths).await.arg("--json")).await;
    let report = &ran.json()["structuredContent"];
    assert_eq!(report["saved"][0], json!({"path": "./large.bin", "bytes": LARGE}));
    assert!(report["failed"][0]["reason"].as_str().unwrap().contains("404"), "{report}");
    assert_eq!(names_in(&folder), ["a b.txt", "large.bin", "unsized"]);
    assert_eq!(std::fs::read(folder.path().join("large.bin")).unwrap(), vec![7; LARGE]);
    assert_eq!(std::fs::read(folder.path().join("unsized")).unwrap(), b"piecepiece");

    let percent =
        |line: &str| line.strip_prefix("progress")?.split('%').next()?.trim().parse().ok();
    let percents: Vec<u32> = ran.stderr.lines().filter_map(percent).collect();
    assert!(percents.is_sorted() && percents[0] < 25 && percents.ends_with(&[100]), "{ran:?}");
    assert!(ran.stderr.contains(" warning Skipped http://"), "{ran:?}");
}

#[tokio::test]
async fn nothing_is_replaced_oversized_or_saved_elsewhere() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("kept"), "mine").unwrap();
    let paths =
        ["/named/kept", "/named/..%2Fout", "/named/.profile", "/", "/large.bin", "/unsized"];
    let ran = run(download(&folder, &paths).await.arg("max_bytes=9")).await;
    for reason in
        ["kept exists already", "out: it does not end in a file name", "unsized: it has over 9"]
    {
        ran.assert_failed(1, reason);
    }
    assert_eq!(names_in(&folder), ["kept"]);
    assert_eq!(std::fs::read(folder.path().join("kept")).unwrap(), b"mine");
}

#[cfg(unix)]
#[tokio::test]
async fn cancelling_leaves_no_partial_file() {
    use crate::process::{finish, interrupt, line_with};

    let folder = tempdir().unwrap();
    let mut child = download(&folder, &["/named/first", "/stalled"]).await.spawn().unwrap();
    line_with(&mut child.stderr, "stalled: 0 KiB").await;
    assert_eq!(names_in(&folder).len(), 2);
    interrupt(&child);
    finish(child).await.assert_failed(130, "cancelled");
    assert_eq!(names_in(&folder), ["first"]);
}
