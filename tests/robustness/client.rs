//! A bad server against the client.

use std::io::Write;
use std::net::Shutdown;

use serde_json::json;

use crate::messages;
use crate::mock::{Fault, LINKS, Link, Reply, client_of};
use crate::process::{FAULTS, Process, assert_mentions};

const STREAMS: [Link; 2] = [Link::Child, Link::Events];

#[track_caller]
fn ask(client: &mut Process, order: &str) -> String {
    client.write_line(order);
    client.read_line()
}

#[track_caller]
fn assert_survives(links: &[Link], order: &str, mentions: &[&str], fault: Fault) {
    for link in links {
        let mut client = client_of(*link, fault);
        assert_mentions(&format!("{link:?}: {}", ask(&mut client, order)), mentions);
        assert_eq!(ask(&mut client, "good"), "ok still here", "{link:?}");
        client.assert_stayed_small();
    }
}

#[test]
fn response_of_200_mb_fails_its_call() {
    assert_survives(&LINKS, "bad", &["Protocol", "max_message_size"], |reply| {
        reply.begin()?;
        write!(reply.socket, r#"{{"jsonrpc":"2.0","id":{},"result":{{"text":""#, reply.id)?;
        messages::write_200_mb(&mut reply.socket)?;
        reply.socket.write_all(br#""}}"#)?;
        reply.end()
    });
}

#[test]
fn deep_response_fails_its_call() {
    assert_survives(&LINKS, "bad", &["Protocol", "nested too deeply"], |reply| {
        reply.result(format!(r#"{{"content":{}}}"#, messages::deep_lists()))
    });
}

#[test]
fn invalid_utf8_fails_its_call() {
    let fault: Fault = |reply| {
        reply.message(messages::spoiled(
            &reply.response(r#"{"content":[{"type":"text","text":"~"}]}"#),
        ))
    };
    assert_survives(&[Link::Child, Link::Json], "bad", &["Protocol", "UTF-8"], fault);
    // The standard for event streams has such bytes replaced.
    assert_survives(&[Link::Events], "bad", &["ok \u{fffd}"], fault);
}

#[test]
fn millions_of_tiny_values_fail_their_call() {
    assert_survives(&LINKS, "bad", &["Protocol", "too many values"], |reply| {
        reply.result(format!(r#"{{"content":{}}}"#, messages::tiny_objects()))
    });
}

#[test]
fn first_of_two_responses_counts() {
    assert_survives(&STREAMS, "bad", &["ok first"], |reply| {
        reply.text("first")?;
        reply.text("second")
    });
}

#[test]
fn log_flood_to_a_slow_callback_is_bounded() {
    assert_survives(&STREAMS, "bad", &["ok flooded"], |reply| {
        let params = json!({"level": "info", "data": "x".repeat(2048)});
        let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params})
            .to_string();
        (0..80_000).try_for_each(|_| reply.message(&log))?;
        reply.text("flooded")
    });
}

/// The ids are long, so that the answers which carry them would fill the memory if all were kept.
#[test]
fn requests_from_a_server_that_reads_nothing_are_bounded() {
    assert_survives(&STREAMS, "bad", &["ok pinged"], |reply| {
        let padding = "x".repeat(1024);
        // On HTTP each reply would take a connection, which costs far more.
        let count = if reply.link == Link::Child { 100_000 } else { 10_000 };
        for id in 0..count {
            reply
                .message(format!(r#"{{"jsonrpc":"2.0","id":"{id}{padding}","method":"ping"}}"#))?;
        }
        reply.text("pinged")
    });
}

fn cut(reply: &mut Reply<'_>) -> std::io::Result<()> {
    reply.begin()?;
    write!(reply.socket, r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":[{{"ty"#, reply.id)?;
    reply.socket.shutdown(Shutdown::Both)
}

#[test]
fn response_cut_in_mid_message_fails_its_call() {
    assert_survives(&[Link::Json], "bad", &["Protocol", "unreadable"], cut);
    assert_survives(&[Link::Events], "bad", &["Connection", "without a response"], cut);
}

#[test]
fn child_that_dies_in_mid_message_fails_this_call_and_the_next() {
    let mut client = client_of(Link::Child, cut);
    assert_mentions(&ask(&mut client, "bad"), &["Protocol", "unreadable"]);
    assert_mentions(&ask(&mut client, "good"), &["Connection", "the server has"]);
    client.assert_stayed_small();
}

#[test]
fn child_that_writes_200_mb_to_stderr_is_not_held_up() {
    let script = r#"head -c 200000000 /dev/zero >&2; yes noise | head -n 100000 >&2; exec "$0""#;
    let mut client = Process::start(&["--client", "sh", "-c", script, &FAULTS]);
    assert_eq!(ask(&mut client, "print_noise"), "ok printed");
    client.assert_stayed_small();
}

fn page(reply: &mut Reply<'_>, tools: &str) -> std::io::Result<()> {
    reply.result(format!(r#"{{"tools":[{tools}],"nextCursor":"after {}"}}"#, reply.id))
}

#[test]
fn endless_empty_pages_fail_the_list() {
    assert_survives(&LINKS, "list", &["Protocol", "max_pages"], |reply| page(reply, ""));
}

#[test]
fn endless_full_pages_fail_the_list() {
    assert_survives(&LINKS, "list", &["Protocol", "max_message_size"], |reply| {
        page(reply, &messages::repeated(r#"{"name":"t","inputSchema":{"type":"object"}}"#, 20_000))
    });
}

#[test]
fn pages_in_a_circle_fail_the_list() {
    assert_survives(&LINKS, "list", &["Protocol", "repeats a cursor"], |reply| {
        reply.result(r#"{"tools":[],"nextCursor":"again"}"#)
    });
}
