//! A bad client against the server on stdio.

use std::path::Path;

use serde_json::json;

use crate::messages::{self, call, cancellation, good_call, long_nap, parse, request};
use crate::process::{Process, assert_mentions, wait_until, workers, write_until_stalled};

pub fn start() -> Process {
    greet(Process::start(&[]))
}

pub fn greet(mut server: Process) -> Process {
    server.write_line(messages::INITIALIZE);
    assert_mentions(&server.read_line(), &["protocolVersion"]);
    server.write_line(messages::INITIALIZED);
    server
}

#[track_caller]
pub fn response(server: &mut Process) -> String {
    loop {
        let line = server.read_line();
        if !line.contains(r#""method":"#) {
            return line;
        }
    }
}

#[track_caller]
pub fn assert_answers(server: &mut Process) {
    server.write_line(good_call());
    assert_mentions(&response(server), &["still here"]);
}

#[track_caller]
fn assert_unharmed(mut server: Process) {
    assert_answers(&mut server);
    server.assert_stayed_small();
}

fn assert_refuses(cases: impl IntoIterator<Item = messages::Case>) {
    let mut server = start();
    for (message, mentions) in cases {
        server.write_line(message);
        assert_mentions(&response(&mut server), mentions);
        assert_answers(&mut server);
    }
    server.assert_stayed_small();
}

#[test]
fn line_of_200_mb_is_refused_before_it_ends() {
    let mut server = start();
    server.write(r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{"text":""#);
    messages::write_200_mb(server.input.as_mut().unwrap()).unwrap();
    assert_mentions(&response(&mut server), &[r#""id":7"#, "max_message_size"]);
    server.write_line(r#""}}"#);
    assert_unharmed(server);
}

#[test]
fn malformed_messages_are_refused() {
    assert_refuses(messages::malformed());
}

#[test]
fn millions_of_tiny_values_are_refused() {
    assert_refuses(messages::swollen());
}

#[test]
fn heaviest_message_that_is_accepted_fits() {
    let mut server = start();
    server.write_line(messages::heaviest_call());
    assert_mentions(&response(&mut server), &["90001"]);
    assert_unharmed(server);
}

#[test]
fn duplicate_id_is_refused_and_the_first_request_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let (mut server, file) = (start(), folder.path().join("stop"));
    server.write_line(call(7, "compute", json!({"until_file": file, "yield_first": true})));
    server.write_line(call(7, "echo", json!({"text": "second"})));
    assert_mentions(&response(&mut server), &["-32600"]);
    std::fs::write(file, "").unwrap();
    assert_mentions(&response(&mut server), &[r#""id":7"#, "computed"]);
    assert_unharmed(server);
}

#[test]
fn client_that_reads_nothing_is_held_back_and_loses_no_response() {
    const COUNT: usize = 100_000;
    let mut server = start();
    let requests = (0..COUNT).map(|id| match id % 10 {
        0 => call(id, "echo", r#"{"text":"hello"}"#) + "\n",
        _ => request(id, "tools/list", "{}") + "\n",
    });
    let (written, writing) =
        write_until_stalled(server.input.take().unwrap(), requests.map(Vec::from));
    assert!(written < COUNT, "all was read, though nothing could be answered");
    let mut is_answered = vec![false; COUNT];
    for _ in 0..COUNT {
        let line = server.read_line();
        let (start, _) = line.split_once(r#","result":"#).expect("it is no result");
        is_answered[start.rsplit(':').next().unwrap().parse::<usize>().unwrap()] = true;
    }
    assert!(!is_answered.contains(&false));
    server.input = Some(writing.join().unwrap());
    assert_unharmed(server);
}

#[test]
fn requests_past_the_limit_are_refused_and_a_cancellation_makes_room() {
    const COUNT: usize = 100_000;
    const IN_FLIGHT: usize = 16_384;
    let mut server = start();
    let requests = (0..COUNT).map(|id| Vec::from(long_nap(id) + "\n"));
    let (_, writing) = write_until_stalled(server.input.take().unwrap(), requests);
    for _ in IN_FLIGHT..COUNT {
        assert_mentions(&response(&mut server), &["max_in_flight"]);
    }
    server.input = Some(writing.join().unwrap());
    server.write_line(cancellation(0));
    wait_until(|| {
        server.write_line(good_call());
        response(&mut server).contains("still here")
    });
    server.assert_stayed_small();
}

fn flood(waits: bool, done_file: &Path) -> String {
    call(7, "flood", json!({"logs": 80_000, "waits": waits, "done_file": done_file}))
}

#[test]
fn unawaited_logs_to_a_stalled_client_are_dropped_but_not_the_warning() {
    let folder = tempfile::tempdir().unwrap();
    let (mut server, file) = (start(), folder.path().join("done"));
    server.write_line(flood(false, &file));
    wait_until(|| file.exists());
    let lines = std::iter::repeat_with(|| server.read_line());
    let logs: Vec<_> = lines.take_while(|line| !line.contains(r#""result""#)).collect();
    assert!(logs.len() < 10_000);
    assert_mentions(&logs[logs.len() - 3..].concat(), &["the flood is over", "dropped"]);
    assert_unharmed(server);
}

#[test]
fn awaited_logs_to_a_stalled_client_wait_and_can_be_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let (mut server, file) = (start(), folder.path().join("done"));
    server.write_line(flood(true, &file));
    // Pings are read for as long as there is room for output.
    let pings = (100..).map(|id| Vec::from(request(id, "ping", "{}") + "\n")).take(20_000);
    let last = [Vec::from(cancellation(7) + "\n" + &good_call() + "\n")];
    let (_, writing) = write_until_stalled(server.input.take().unwrap(), pings.chain(last));
    assert!(!file.exists());
    while !response(&mut server).contains("still here") {}
    server.input = Some(writing.join().unwrap());
    server.assert_stayed_small();
}

#[test]
fn stderr_that_nobody_reads_stops_nothing() {
    let mut server = start();
    for id in 0..10_000 {
        server.write_line(call(id, ["explode", "complain"][id % 2], "{}"));
        assert_eq!(parse(&response(&mut server))["id"], id);
    }
    assert_answers(&mut server);
    server.assert_stayed_small();
    server.input = None;
    server.assert_exits_cleanly();
}

#[test]
fn tasks_that_panic_into_a_stderr_that_nobody_reads_stop_nothing() {
    let mut server = start();
    for id in 0..1000 {
        server.write_line(call(id, "explode_in_task", "{}"));
        assert_mentions(&response(&mut server), &["true"]);
    }
    server.terminate();
    server.assert_exits_cleanly();
}

#[test]
fn connections_in_memory_share_one_watchdog_thread() {
    let mut program = Process::start(&["--connections", "100"]);
    assert_eq!(program.read_line(), "connected");
    assert_eq!(program.threads_named("mcp-watchdog"), 1);
}

#[test]
fn input_cut_in_mid_message_is_an_error_and_a_clean_exit() {
    let mut server = start();
    server.write(&good_call()[..70]);
    server.input = None;
    assert_mentions(&response(&mut server), &[r#""id":999999"#, "-32700"]);
    server.assert_exits_cleanly();
}

#[test]
fn quick_calls_are_answered_while_more_tools_compute_than_there_are_workers() {
    let workers = workers();
    for yield_first in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (mut server, file) = (start(), folder.path().join("stop"));
        for id in 0..workers + 4 {
            let arguments = json!({"until_file": file, "yield_first": yield_first});
            server.write_line(call(id, "compute", arguments));
        }
        for _ in 0..workers {
            assert_mentions(&server.read_line(), &["notifications/progress"]);
        }
        assert_answers(&mut server);
        std::fs::write(file, "").unwrap();
        let mut computed = 0;
        while computed < workers + 4 {
            computed += usize::from(server.read_line().contains("computed"));
        }
        assert_unharmed(server);
    }
}
