//! A legacy server that answers as a test tells it to, on loopback, with the client as a process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use crate::messages::parse;
use crate::process::{FAULTS, Process};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// A child process, which relays its standard streams to the mock.
    Child,
    /// HTTP with JSON responses, which hold one message.
    Json,
    /// HTTP with event streams.
    Events,
}

pub const LINKS: [Link; 3] = [Link::Child, Link::Json, Link::Events];

/// Where the answer to one request goes.
pub struct Reply<'a> {
    pub id: &'a Value,
    pub socket: &'a TcpStream,
    pub link: Link,
}

impl Reply<'_> {
    pub fn begin(&mut self) -> io::Result<()> {
        self.socket.write_all(if self.link == Link::Events { b"data: " } else { b"" })
    }

    pub fn end(&mut self) -> io::Result<()> {
        self.socket.write_all(b"\n\n")
    }

    pub fn message(&mut self, message: impl AsRef<[u8]>) -> io::Result<()> {
        self.begin()?;
        self.socket.write_all(message.as_ref())?;
        self.end()
    }

    pub fn response(&self, result: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.id)
    }

    pub fn result(&mut self, result: impl std::fmt::Display) -> io::Result<()> {
        self.message(self.response(result))
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.result(json!({"content": [{"type": "text", "text": text}]}))
    }
}

/// Answers `tools/list` and calls of the tool `bad`.
pub type Fault = fn(&mut Reply<'_>) -> io::Result<()>;

/// Starts a mock, and a client of it. The mock also has a tool `good`.
pub fn client_of(link: Link, fault: Fault) -> Process {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for socket in listener.incoming().map(Result::unwrap) {
            socket.set_nodelay(true).unwrap();
            // A write fails when the client hangs up, which is often the right thing for it to do.
            thread::spawn(move || match link {
                Link::Child => serve_lines(&socket, fault),
                _ => serve_http(&socket, link, fault),
            });
        }
    });
    match link {
        Link::Child => Process::start(&["--client", &FAULTS, "--relay", &address]),
        _ => Process::start(&["--client", &format!("http://{address}/mcp")]),
    }
}

fn is_request(message: &Value) -> bool {
    message.get("id").is_some() && message.get("method").is_some()
}

fn serve_lines(socket: &TcpStream, fault: Fault) -> io::Result<()> {
    for line in BufReader::new(socket).lines() {
        let message = parse(&line?);
        if is_request(&message) {
            answer(&message, socket, Link::Child, fault)?;
        }
    }
    Ok(())
}

fn serve_http(mut socket: &TcpStream, link: Link, fault: Fault) -> io::Result<()> {
    let (mut reader, mut body) = (BufReader::new(socket), Vec::new());
    for line in reader.by_ref().lines() {
        let line = line?;
        if let Some(length) = line.strip_prefix("content-length: ") {
            body.resize(length.parse().unwrap(), 0);
        } else if line.is_empty() {
            break;
        }
    }
    reader.read_exact(&mut body)?;
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    if message.get("result").is_some() {
        // The client's replies are left hanging, as by a server that has stopped reading.
        return reader.read_to_end(&mut body).map(drop);
    }
    let status = match link {
        _ if body.is_empty() => "405 Method Not Allowed",
        _ if !is_request(&message) => "202 Accepted",
        Link::Events => "200 OK\r\nContent-Type: text/event-stream",
        _ => "200 OK\r\nContent-Type: application/json",
    };
    socket.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").as_bytes())?;
    if is_request(&message) { answer(&message, socket, link, fault) } else { Ok(()) }
}

fn answer(request: &Value, socket: &TcpStream, link: Link, fault: Fault) -> io::Result<()> {
    let mut reply = Reply { id: &request["id"], socket, link };
    match request["method"].as_str().unwrap() {
        "initialize" => reply.result(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mock", "version": "1"},
        })),
        "tools/call" if request["params"]["name"] == "good" => reply.text("still here"),
        "tools/call" | "tools/list" => fault(&mut reply),
        _ => {
            let error = json!({"code": -32601, "message": "no such method"});
            reply
                .message(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}).to_string())
        }
    }
}
