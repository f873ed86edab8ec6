//! A bad client, and an upstream that floods, against a gateway that makes every tool a job.

use serde_json::json;

use crate::messages::{self, call, cancellation, long_nap, parse};
use crate::process::{Process, wait_until};
use crate::stdio::{assert_answers, greet, response};

fn start() -> Process {
    greet(Process::start(&["--gateway"]))
}

#[test]
fn malformed_and_swollen_messages_fail_and_cost_no_other_call() {
    let mut gateway = start();
    for (message, _) in messages::malformed().into_iter().chain(messages::swollen()) {
        gateway.write_line(message);
        let answer = parse(&response(&mut gateway));
        assert!(answer["error"].is_object() || answer["result"]["isError"] == true, "{answer}");
        assert_answers(&mut gateway);
    }
    gateway.assert_stayed_small();
}

#[test]
fn upstream_floods_while_the_client_reads_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (mut gateway, file) = (start(), folder.path().join("done"));
    gateway.write_line(call(7, "flood", json!({"logs": 80_000, "waits": true, "done_file": file})));
    wait_until(|| file.exists());
    assert_eq!(parse(&response(&mut gateway))["id"], 7);
    assert_answers(&mut gateway);
    gateway.assert_stayed_small();
}

#[test]
fn thousands_of_jobs_are_begun_and_given_up() {
    let mut gateway = start();
    for id in 1..5000 {
        gateway.write_line(long_nap(id) + "\n" + &cancellation(id));
    }
    assert_answers(&mut gateway);
    gateway.assert_stayed_small();
    gateway.input = None;
    gateway.assert_exits_cleanly();
}
