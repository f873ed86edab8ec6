//! A bad client against the server on HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::json;

use crate::messages::{self, call, good_call, long_nap, request};
use crate::process::{
    PATIENCE, Process, assert_mentions, wait_until, workers, write_until_stalled,
};

struct Server {
    process: Process,
    address: String,
    /// The header lines that put a request into a legacy session.
    session: String,
}

impl Server {
    fn start() -> Self {
        let mut process = Process::start(&["--http", "127.0.0.1:0"]);
        let address = process.read_line().split('/').nth(2).unwrap().to_owned();
        let mut server = Self { process, address, session: String::new() };
        let greeting = server.exchange(messages::INITIALIZE);
        let id = greeting.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
        server.session = format!("{id}\r\nMCP-Protocol-Version: 2025-11-25\r\n");
        assert_mentions(&server.exchange(messages::INITIALIZED), &["202 Accepted"]);
        server
    }

    fn open(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_ref()).unwrap();
        socket
    }

    fn post(&self, body: impl AsRef<[u8]>) -> TcpStream {
        self.open(post(&format!("{}Connection: close\r\n", self.session), body))
    }

    /// The whole response, as it is on the wire.
    fn exchange(&self, body: impl AsRef<[u8]>) -> String {
        rest(self.post(body))
    }

    #[track_caller]
    fn assert_answers(&self) {
        assert_mentions(&self.exchange(good_call()), &["200 OK", "still here"]);
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        self.assert_answers();
        self.process.assert_stayed_small();
    }
}

fn head(method: &str, headers: &str) -> String {
    format!(
        "{method} /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\n{headers}\r\n"
    )
}

fn post(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = head("POST", &format!("{headers}Content-Length: {}\r\n", body.as_ref().len()));
    [head.as_bytes(), body.as_ref()].concat()
}

fn modern_post(method: &str, mut params: serde_json::Value) -> Vec<u8> {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/logLevel": "info",
    });
    let name =
        params["name"].as_str().map(|name| format!("Mcp-Name: {name}\r\n")).unwrap_or_default();
    let headers = format!("MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\n{name}");
    post(&headers, request(1, method, &params.to_string()))
}

/// A server that closes with input unread resets the connection, after what it has sent.
fn rest(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8(bytes).unwrap()
}

#[track_caller]
fn read_past(socket: &TcpStream, part: &str) {
    let mut lines = BufReader::new(socket).lines();
    assert!(lines.any(|line| line.unwrap().contains(part)), "{part:?} never came");
}

fn assert_refuses(cases: impl IntoIterator<Item = messages::Case>) {
    let server = Server::start();
    for (message, mentions) in cases {
        assert_mentions(&server.exchange(message), mentions);
        server.assert_answers();
    }
    server.process.assert_stayed_small();
}

#[test]
fn body_or_header_of_200_mb_is_refused_before_it_ends() {
    let server = Server::start();
    for (start, mentions) in [
        (head("POST", "Content-Length: 200000000\r\n"), ["413", "max_message_size"]),
        (
            head("POST", "Transfer-Encoding: chunked\r\n") + "BEBC200\r\n",
            ["413", "max_message_size"],
        ),
        ("POST /mcp HTTP/1.1\r\nLong: ".to_owned(), ["431", "Too Large"]),
    ] {
        let mut socket = server.open(start);
        assert!(messages::write_200_mb(&mut socket).is_err(), "all of it was read");
        assert_mentions(&rest(socket), &mentions);
    }
    server.assert_unharmed();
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
    let server = Server::start();
    assert_mentions(&server.exchange(messages::heaviest_call()), &["90001"]);
    server.assert_unharmed();
}

#[test]
fn duplicate_id_is_refused_and_the_first_request_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let (server, file) = (Server::start(), folder.path().join("stop"));
    let first = server.post(call(7, "compute", json!({"until_file": file, "yield_first": true})));
    read_past(&first, "notifications/progress");
    assert_mentions(&server.exchange(call(7, "echo", json!({"text": "second"}))), &["-32600"]);
    std::fs::write(file, "").unwrap();
    assert_mentions(&rest(first), &[r#""id":7"#, "computed"]);
    server.assert_unharmed();
}

#[test]
fn client_that_reads_nothing_is_held_back_and_others_are_served() {
    const COUNT: usize = 100_000;
    let server = Server::start();
    let requests = std::iter::repeat_n(modern_post("tools/list", json!({})), COUNT);
    let socket = server.open("");
    let (written, writing) = write_until_stalled(socket.try_clone().unwrap(), requests);
    assert!(written < COUNT, "all was read, though nothing could be answered");
    server.assert_unharmed();
    read_past(&socket, "inputSchema");
    socket.shutdown(Shutdown::Both).unwrap();
    writing.join().unwrap();
}

#[test]
fn logs_to_a_stalled_client_wait_or_are_dropped() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let flood = |id, waits, file| {
        server.post(call(id, "flood", json!({"logs": 80_000, "waits": waits, "done_file": file})))
    };
    let (waited, hurried) = (folder.path().join("waited"), folder.path().join("hurried"));
    let (_waiting, hurrying) = (flood(1, true, &waited), flood(2, false, &hurried));
    wait_until(|| hurried.exists());
    server.assert_answers();
    assert!(!waited.exists());
    assert_mentions(&rest(hurrying), &["the flood is over", "dropped", r#""result""#]);
    server.assert_unharmed();
}

#[test]
fn stderr_that_nobody_reads_stops_nothing() {
    let server = Server::start();
    for id in 0..3000 {
        let response = server.exchange(call(id, ["explode", "complain"][id % 2], "{}"));
        assert_mentions(&response, &[r#""result""#]);
    }
    server.assert_unharmed();
}

#[test]
fn connections_cut_at_every_byte_leave_nothing_behind() {
    let server = Server::start();
    let whole = post(&server.session, good_call());
    let body_start = whole.len() - good_call().len();
    for cut in 0..whole.len() {
        let socket = server.open(&whole[..cut]);
        socket.shutdown(Shutdown::Write).unwrap();
        let response = rest(socket);
        assert!(!response.contains("200 OK"), "{response}");
        if cut >= body_start {
            assert_mentions(&response, &["400 Bad Request", "the body broke off"]);
        }
    }
    server.assert_unharmed();
}

/// If they stayed in flight, the last of these 20,000 would be refused.
#[test]
fn abandoned_modern_streams_are_cancelled() {
    let server = Server::start();
    let nap = modern_post("tools/call", json!({"name": "nap", "arguments": {"ms": 3_600_000}}));
    let listen =
        modern_post("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    for _ in 0..10_000 {
        read_past(&server.open(&nap), "started");
        read_past(&server.open(&listen), "acknowledged");
    }
    server.assert_unharmed();
}

#[test]
fn abandoned_legacy_streams_cost_little_while_their_calls_run_on() {
    let server = Server::start();
    for id in 0..10_000 {
        read_past(&server.post(long_nap(id)), "started");
        read_past(&server.open(head("GET", &server.session)), "text/event-stream");
    }
    server.assert_unharmed();
}

#[test]
fn sigterm_lets_calls_finish_then_answers_the_rest_and_exits() {
    let folder = tempfile::tempdir().unwrap();
    let (server, file) = (Server::start(), folder.path().join("stop"));
    let finishing =
        server.post(call(1, "compute", json!({"until_file": file, "yield_first": true})));
    let endless = server.post(long_nap(2));
    let standing = server.open(head("GET", &server.session));
    let _half_sent = server.open(head("POST", "Content-Length: 100\r\n"));
    read_past(&finishing, "notifications/progress");
    read_past(&endless, "started");
    read_past(&standing, "keep-alive");

    server.process.terminate();
    // The end of this stream shows that the shutdown has begun.
    rest(standing);
    std::fs::write(file, "").unwrap();
    assert_mentions(&rest(finishing), &["computed"]);
    assert_mentions(&rest(endless), &[r#""id":2"#, "shut down"]);
    server.process.assert_exits_cleanly();
}

#[test]
fn one_free_worker_is_enough_and_calls_beyond_the_workers_wait() {
    let folder = tempfile::tempdir().unwrap();
    let (server, file) = (Server::start(), folder.path().join("stop"));
    let compute =
        |id| server.post(call(id, "compute", json!({"until_file": file, "yield_first": false})));
    let started =
        (1..workers()).map(compute).inspect(|socket| read_past(socket, "notifications/progress"));
    let mut calls: Vec<_> = started.collect();
    server.assert_answers();
    calls.extend((workers()..2 * workers()).map(compute));
    let behind = server.post(good_call());
    std::fs::write(&file, "").unwrap();
    calls.into_iter().for_each(|socket| assert_mentions(&rest(socket), &["computed"]));
    assert_mentions(&rest(behind), &["still here"]);
    server.assert_unharmed();
}
