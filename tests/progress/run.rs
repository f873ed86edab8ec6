//! `run`, with real children. The tests of the `cargo` example kill a server that has one.

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use mcp::Context;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::support::assert_mentions;
use crate::{Tally, call, serve};

const PATIENCE: Duration = Duration::from_secs(30);

fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

async fn output_of(command: Command) -> Output {
    timeout(PATIENCE, Context::detached().run(command)).await.expect("it never ends").unwrap()
}

/// A named pipe that a child and its grandchild hold open for as long as either lives.
struct Lifeline {
    path: PathBuf,
    _folder: TempDir,
}

impl Lifeline {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("alive");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self { path, _folder: folder }
    }

    /// Makes commands that start a grandchild which ignores SIGTERM, and go on with `rest`.
    fn family(&self, rest: &str) -> impl Fn() -> Command + Send + Sync + use<> {
        let script = format!("trap '' TERM; exec 3>\"$0\"; sleep 100 & echo >&3; {rest}");
        let path = self.path.clone();
        move || {
            let mut command = sh(&script);
            command.arg(&path);
            command
        }
    }

    /// Waits until the grandchild runs.
    async fn held(&self) -> pipe::Receiver {
        let path = self.path.clone();
        let file = tokio::task::spawn_blocking(|| std::fs::File::open(path)).await.unwrap();
        let mut line = pipe::Receiver::from_file(file.unwrap()).unwrap();
        line.read_u8().await.unwrap();
        line
    }
}

async fn assert_all_end(mut line: pipe::Receiver) {
    assert_eq!(timeout(PATIENCE, line.read(&mut [0])).await.expect("one lives on").unwrap(), 0);
}

#[tokio::test]
async fn a_redrawn_line_is_progress_and_any_other_a_log() {
    let called = call(|ctx| async move {
        let script =
            r"printf 'start\r\n10%%\r10%%\r5%%\r6'; sleep 1; printf '0%%\r   \r100%%\nend'";
        let percent = |line: &str| line.strip_suffix('%')?.parse().ok();
        let run = ctx.run(sh(script)).progress(|line| percent(line).map(|p| (p, 100.0)));
        assert!(run.await.unwrap().stdout.starts_with(b"start\r\n10%\r"));
    })
    .await;
    assert_eq!(called.steps(), [10.0, 60.0, 100.0]);
    assert_eq!(called.log_lines(), ["info: start", "info: end"]);
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_kept_and_a_failure_is_a_status() {
    let called = call(|ctx| async move {
        let command = tokio::process::Command::from(sh(r"printf 'a\377b\n' >&2; exit 3"));
        let output = ctx.run(command).await.unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(3), &b"a\xffb\n"[..]));
    })
    .await;
    assert_eq!(called.log_lines(), ["info: a\u{fffd}b"]);
}

#[tokio::test]
async fn a_flood_is_cut_in_the_middle_and_a_long_line_at_its_end() {
    let called = call(|ctx| async move {
        let flood = "echo first; dd if=/dev/zero bs=1024 count=10240 2>/dev/null | tr '\\0' x";
        let output = ctx.run(sh(&format!("{flood}; echo; echo last"))).await.unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let mark = format!("\n[{} bytes were cut here]\n", (6 << 20) + 12);
        let (start, end) = text.split_once(&mark).unwrap();
        assert_eq!((start.len(), end.len()), (2 << 20, 2 << 20));
        assert!(start.starts_with("first\nxx") && end.ends_with("xx\nlast\n"));
    })
    .await;
    let long = format!("info: {}…", "x".repeat(4096));
    assert_eq!(called.log_lines(), ["info: first", &long, "info: last"]);
}

#[tokio::test]
async fn no_line_of_either_stream_is_lost() {
    let script = "i=0; while [ $i -lt 3000 ]; do echo out $i; echo err $i >&2; i=$((i+1)); done";
    let called = call(move |ctx| async move { drop(ctx.run(sh(script)).await.unwrap()) }).await;
    for stream in ["info: out", "info: err"] {
        let lines = called.log_lines().into_iter().filter(|line| line.starts_with(stream));
        assert!(lines.eq((0..3000).map(|number| format!("{stream} {number}"))));
    }
}

#[tokio::test]
async fn an_endless_flood_does_not_hold_off_a_timeout() {
    let (mut peer, _) = serve(|ctx| async move {
        let flood = ctx.run(sh("while :; do echo 1; done")).progress(|_| Some((1.0, 2.0)));
        flood.await.unwrap();
    })
    .await;
    assert!(peer.call("hurry", json!({})).await.is_error());
}

#[tokio::test]
async fn input_is_empty_whatever_the_command_says() {
    let mut command = sh("cat; echo done");
    command.stdin(Stdio::from(std::fs::File::open(file!()).unwrap()));
    assert_eq!(output_of(command).await.stdout, b"done\n");
}

#[tokio::test]
async fn a_program_that_cannot_start_is_named() {
    let error = Context::detached().run(Command::new("/no/such/program")).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    assert_mentions(&error.to_string(), &["cannot start", "/no/such/program"]);
}

#[tokio::test]
async fn a_grandchild_ends_at_a_cancellation_a_timeout_and_a_shutdown() {
    for (tool, ending) in
        [("work", "cancel"), ("block", "cancel"), ("hurry", ""), ("work", "close")]
    {
        let lifeline = Lifeline::new();
        let family = lifeline.family("wait");
        let (mut peer, _) = serve(move |ctx| {
            let run = ctx.run(family());
            async { drop(run.await.unwrap_err()) }
        })
        .await;
        let id = peer.start_call(tool, json!({})).await;
        let line = lifeline.held().await;
        match ending {
            "cancel" => peer.cancel(&id).await,
            "close" => drop(peer.close().await),
            _ => assert!(peer.finish(&id).await.is_error()),
        }
        assert_all_end(line).await;
    }
}

#[tokio::test]
async fn a_grandchild_ends_when_the_future_is_dropped() {
    let lifeline = Lifeline::new();
    let line = tokio::select! {
        biased;
        output = Context::detached().run(lifeline.family("wait")()) => panic!("{output:?}"),
        line = lifeline.held() => line,
    };
    assert_all_end(line).await;
}

#[tokio::test]
async fn a_grandchild_that_holds_the_output_open_ends_with_the_child() {
    let lifeline = Lifeline::new();
    let (output, line) = tokio::join!(output_of(lifeline.family("echo left")()), lifeline.held());
    assert_eq!(output.stdout, b"left\n");
    assert_all_end(line).await;
}

#[tokio::test]
async fn inside_a_shield_the_program_finishes() {
    let finished = Tally::new();
    let counted = finished.clone();
    let (mut peer, _) = serve(move |ctx| {
        let finished = counted.clone();
        async move {
            let output = ctx.shield(ctx.run(sh("echo begun; sleep 1"))).await.unwrap();
            assert!(output.status.success() && ctx.is_cancelled());
            finished.add();
        }
    })
    .await;
    let id = peer.start_call("work", json!({})).await;
    peer.next().await;
    peer.cancel(&id).await;
    finished.reaches(1).await;
}
