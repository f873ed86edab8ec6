//! Servers that are child processes. They are shell scripts, so that each can have its own fault.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use mcp::{Client, ErrorKind};

use crate::fixtures::Seen;
use crate::support::{LEGACY, assert_mentions};

const REFUSE: &str = r#"reply '"error":{"code":-32601,"message":"no"}'"#;
const ANSWER: &str = r#"reply '"result":{"content":[{"type":"text","text":"done"}]}'"#;

/// A legacy server, as the commands that it runs on each occasion.
struct Script {
    at_start: &'static str,
    on_probe: &'static str,
    on_call: &'static str,
    at_end: &'static str,
}

const PLAIN: Script = Script { at_start: ":", on_probe: REFUSE, on_call: ANSWER, at_end: ":" };

impl Script {
    /// It runs in `folder`, and adds its process id to the file `starts` there.
    fn command(&self, folder: &Path) -> Command {
        let Self { at_start, on_probe, on_call, at_end } = self;
        let script = format!(
            r#"
            reply() {{
                id=${{line#*\"id\":}}
                printf '{{"jsonrpc":"2.0","id":%s,%s}}\n' "${{id%%[!0-9]*}}" "$1"
            }}
            echo $$ >> starts
            {at_start}
            while read -r line; do
                case $line in
                    *'"server/discover"'*) {on_probe} ;;
                    *'"initialize"'*) reply '"result":{{"protocolVersion":"2025-11-25","capabilities":{{}}}}' ;;
                    *'"tools/call"'*) {on_call} ;;
                esac
            done
            {at_end}"#
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(folder);
        command
    }
}

fn lines(folder: &Path, file: &str) -> Vec<String> {
    std::fs::read_to_string(folder.join(file)).unwrap().lines().map(String::from).collect()
}

/// The state of a process, or "" if it has been reaped.
fn state(process: &str) -> String {
    let output = Command::new("ps").args(["-o", "stat=", "-p", process]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it takes too long")
}

/// Waits until the server is reaped and its helper, which only init can reap, is dead.
async fn assert_gone(folder: &Path) {
    let (server, helper) = (&lines(folder, "starts")[0], &lines(folder, "helper")[0]);
    let is_dead = |state: String| state.is_empty() || state.starts_with('Z');
    soon(async {
        while !state(server).is_empty() || !is_dead(state(helper)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn legacy_server_that_refuses_ignores_or_dies_of_the_probe_is_reached() {
    for (on_probe, starts) in
        [(REFUSE, 1), (":", 1), ("exit 1", 2), ("exit 0", 2), ("sleep 1; exit 1", 2)]
    {
        let folder = tempfile::tempdir().unwrap();
        let command = Script { on_probe, ..PLAIN }.command(folder.path());
        let builder = Client::builder().probe_timeout(Duration::from_millis(300));
        let client = soon(builder.connect_stdio(command)).await.unwrap();
        assert_eq!(client.revision(), LEGACY);
        assert_eq!(soon(client.call("t", ())).await.unwrap().text(), "done");
        assert_eq!(lines(folder.path(), "starts").len(), starts, "{on_probe}");
        client.close().await;
    }
}

#[tokio::test]
async fn banner_is_skipped_with_a_warning_and_stderr_goes_to_its_callback() {
    let folder = tempfile::tempdir().unwrap();
    let trace = std::fs::File::create(folder.path().join("trace")).unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_writer(trace).with_max_level(tracing::Level::WARN);
    let _tracing = tracing::subscriber::set_default(subscriber.finish());
    let at_start = r"echo Listening on stdio; printf 'warm\377ing up\r\n' >&2";
    let (sender, mut stderr) = tokio::sync::mpsc::unbounded_channel();
    let builder = Client::builder().on_stderr(move |line| drop(sender.send(line.to_owned())));
    let command = Script { at_start, ..PLAIN }.command(folder.path());
    let client = soon(builder.connect_stdio(command)).await.unwrap();
    assert_eq!(soon(client.call("t", ())).await.unwrap().text(), "done");
    assert_eq!(soon(stderr.recv()).await.unwrap(), "warm\u{fffd}ing up");
    assert_mentions(&lines(folder.path(), "trace").concat(), &["WARN", "Listening on stdio"]);
    client.close().await;
}

#[tokio::test]
async fn overlong_json_on_stderr_is_reported_once_by_its_unaltered_start() {
    let folder = tempfile::tempdir().unwrap();
    let at_start = r#"printf '{"text":"%0100000d","id":7}\nnext\n' 0 >&2"#;
    let (sender, mut stderr) = tokio::sync::mpsc::unbounded_channel();
    let builder = Client::builder().on_stderr(move |line| drop(sender.send(line.to_owned())));
    let command = Script { at_start, ..PLAIN }.command(folder.path());
    let client = soon(builder.connect_stdio(command)).await.unwrap();
    assert_eq!(soon(stderr.recv()).await.unwrap(), format!("{:0<4096}", r#"{"text":""#));
    assert_eq!(soon(stderr.recv()).await.unwrap(), "next");
    client.close().await;
}

#[tokio::test]
async fn death_fails_the_call_with_status_and_stderr_and_nothing_is_retried() {
    let folder = tempfile::tempdir().unwrap();
    // The helper keeps the pipes open, so only the exit itself tells.
    let at_start = "sleep 100 & echo $! > helper";
    let on_call = "echo call >> calls; seq 50000 >&2; echo out of ink >&2; exit 3";
    let command = Script { at_start, on_call, ..PLAIN }.command(folder.path());
    let client = soon(Client::builder().connect_stdio(command)).await.unwrap();
    for _ in 0..2 {
        let error = soon(client.call("t", ())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connection);
        assert_mentions(&error.to_string(), &["exit status: 3", "50000", "out of ink"]);
        assert!(error.to_string().len() < 10_000);
    }
    assert_eq!((lines(folder.path(), "calls").len(), lines(folder.path(), "starts").len()), (1, 1));
    assert_gone(folder.path()).await;
}

#[tokio::test]
async fn result_written_just_before_the_exit_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let on_call = r#"reply '"result":{"content":[]}'; exit 0"#;
    for _ in 0..10 {
        let command = Script { on_call, ..PLAIN }.command(folder.path());
        let client = soon(Client::builder().connect_stdio(command)).await.unwrap();
        soon(client.call("t", ())).await.unwrap();
    }
}

#[tokio::test]
async fn server_that_cannot_start_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let command =
        Script { at_start: "echo no API key >&2; exit 2", ..PLAIN }.command(folder.path());
    let error = soon(Client::builder().connect_stdio(command)).await.unwrap_err();
    assert_mentions(&error.to_string(), &["exit status: 2", "no API key"]);

    let absent = tokio::process::Command::new(folder.path().join("absent-server"));
    let error = Client::builder().connect_stdio(absent).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert_mentions(&error.to_string(), &["absent-server"]);
}

#[tokio::test]
async fn close_lets_a_server_finish_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let seen = Seen::new();
    let keep = seen.all();
    let builder = Client::builder().on_stderr(move |line| keep(line.to_owned()));
    let script = Script { at_end: "sleep 0.1; echo saved > state; echo bye >&2", ..PLAIN };
    let client = soon(builder.connect_stdio(script.command(folder.path()))).await.unwrap();
    soon(client.close()).await;
    assert_eq!(lines(folder.path(), "state"), ["saved"]);
    assert_eq!(state(&lines(folder.path(), "starts")[0]), "");
    assert_eq!(seen.take(), ["bye"]);
}

#[tokio::test]
async fn close_and_drop_end_the_whole_group_of_a_stubborn_server() {
    let end = async |closes: bool| {
        let folder = tempfile::tempdir().unwrap();
        let script = Script {
            at_start: "trap '' TERM; sleep 100 & echo $! > helper",
            at_end: "wait",
            ..PLAIN
        };
        let client =
            soon(Client::builder().connect_stdio(script.command(folder.path()))).await.unwrap();
        if closes {
            soon(client.close()).await;
            assert_eq!(state(&lines(folder.path(), "starts")[0]), "");
        }
        drop(client);
        assert_gone(folder.path()).await;
    };
    tokio::join!(end(true), end(false));
}

#[tokio::test]
async fn end_of_the_runtime_ends_the_group() {
    let folder = tempfile::tempdir().unwrap();
    let script = Script { at_start: "sleep 100 & echo $! > helper", at_end: "wait", ..PLAIN };
    let command = script.command(folder.path());
    let program = std::thread::spawn(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(Client::builder().connect_stdio(command)).unwrap()
    });
    drop(program.join().unwrap());
    let is_dead = |process: &str| matches!(state(process).chars().next(), None | Some('Z'));
    soon(async {
        while !["starts", "helper"].iter().all(|file| is_dead(&lines(folder.path(), file)[0])) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_child_that_dies_is_started_again_and_its_call_is_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let on_call = r#"echo >> calls; case $line in *'"die"'*) echo out of tea >&2; exit 3 ;; esac; reply '"result":{"content":[]}'"#;
    let command = Script { on_call, ..PLAIN }.command(folder.path());
    let client = soon(Client::builder().restart(true).connect_stdio(command)).await.unwrap();
    for _ in 0..2 {
        assert_mentions(
            &soon(client.call("die", ())).await.unwrap_err().to_string(),
            &["status: 3", "out of tea"],
        );
        soon(client.call("t", ())).await.unwrap();
    }
    soon(client.close()).await;
    let starts = lines(folder.path(), "starts");
    assert_eq!((starts.len(), lines(folder.path(), "calls").len()), (3, 4));
    assert!(starts.iter().all(|process| state(process).is_empty()));
}

#[tokio::test]
async fn a_child_that_never_worked_is_not_restarted() {
    let folder = tempfile::tempdir().unwrap();
    let command = Script { at_start: "exit 4", ..PLAIN }.command(folder.path());
    let outcome =
        soon(Client::builder().revision(LEGACY).restart(true).connect_stdio(command)).await;
    assert_mentions(&outcome.unwrap_err().to_string(), &["status: 4"]);
    assert_eq!(lines(folder.path(), "starts").len(), 1);
}

#[tokio::test]
async fn a_child_that_the_terminal_stops_fails_with_that_cause() {
    // The tests may have no terminal, so the script sends what one would.
    for script in [
        Script { at_start: "kill -s TTIN 0", ..PLAIN },
        Script { on_call: "kill -s TTOU 0", ..PLAIN },
    ] {
        let folder = tempfile::tempdir().unwrap();
        let outcome = soon(async {
            Client::builder()
                .connect_stdio(script.command(folder.path()))
                .await?
                .call("t", ())
                .await
        });
        assert_mentions(&outcome.await.unwrap_err().to_string(), &["terminal", "password"]);
    }
}
