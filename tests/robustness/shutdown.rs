//! The ways in which a host, or the program itself, ends a server on stdio.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use serde_json::json;

use crate::messages::{call, good_call, request};
use crate::process::{Process, assert_mentions, wait_until};
use crate::stdio::{assert_answers, greet, response, start};

fn start_commit(server: &mut Process, ms: u64, file: &Path) {
    server.write_line(call(7, "commit", json!({"ms": ms, "file": file})));
    assert_mentions(&server.read_line(), &["started"]);
}

fn mark_state(server: &mut Process, file: &Path, in_task: bool) {
    server.write_line(call(7, "mark_state", json!({"file": file, "in_task": in_task})));
    assert_mentions(&response(server), &["result"]);
}

#[test]
fn each_signal_lets_shielded_work_finish() {
    for signal in ["TERM", "INT", "HUP"] {
        let folder = tempfile::tempdir().unwrap();
        let (mut server, file) = (start(), folder.path().join("done"));
        start_commit(&mut server, 500, &file);
        server.signal(signal);
        server.assert_exits_cleanly();
        assert!(file.exists(), "{signal}");
    }
}

#[test]
fn second_interrupt_quits() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = start();
    start_commit(&mut server, 1_000_000, &folder.path().join("done"));
    server.signal("INT");
    wait_until(|| {
        server.write_line(good_call());
        response(&mut server).contains("shutting down")
    });
    server.signal("INT");
    assert_eq!(server.exit().code(), Some(130));
}

#[test]
fn signals_that_were_inherited_as_ignored_stay_so() {
    let mut server = greet(Process::start_with_signals("--ignore-signal=INT,HUP", &[]));
    server.signal("INT");
    server.signal("HUP");
    server.write_line(call(7, "nap", json!({"ms": 200})));
    assert_mentions(&response(&mut server), &["rested"]);
    assert_answers(&mut server);
}

#[test]
fn state_is_dropped_at_sigterm_and_at_the_end_of_input() {
    for round in 0..20 {
        let (is_terminated, in_task) = (round % 2 == 0, round % 4 < 2);
        let folder = tempfile::tempdir().unwrap();
        let (mut server, file) = (start(), folder.path().join("dropped"));
        mark_state(&mut server, &file, in_task);
        if is_terminated {
            server.terminate();
        } else {
            server.input = None;
        }
        server.assert_exits_cleanly();
        assert!(file.exists(), "terminated: {is_terminated}, in a task: {in_task}");
    }
}

#[test]
fn client_that_stops_reading_and_then_closes_the_input_ends_the_server() {
    let folder = tempfile::tempdir().unwrap();
    let (mut server, file) = (start(), folder.path().join("dropped"));
    mark_state(&mut server, &file, false);
    server.write_line(call(8, "echo", json!({"text": "x".repeat(9 << 20)})));
    for id in 9..100 {
        server.write_line(request(id, "ping", "{}"));
    }
    server.input = None;
    server.assert_exits_cleanly();
    assert!(file.exists(), "a thread that is stuck in a write kept the state");
}

#[test]
fn dropped_server_stops_and_leaves_sigterm_to_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let (mut program, file) =
        (greet(Process::start(&["--embedded"])), folder.path().join("dropped"));
    program.write_line(call(7, "quit", json!({"file": file})));
    wait_until(|| file.exists());
    // The reader may be waiting for input, and ends when some arrives.
    wait_until(|| {
        use std::io::Write;
        writeln!(program.input.as_mut().unwrap(), "{}", good_call()).is_err()
    });
    wait_until(|| program.threads_named("mcp-reader") + program.threads_named("mcp-writer") == 0);
    program.terminate();
    assert_eq!(program.exit().signal(), Some(15));
}
