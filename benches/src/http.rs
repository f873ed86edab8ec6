//! The workload on HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use crate::message::{Message, REVISION, addition};
use crate::process::Process;

const CONNECTIONS: u64 = 32;

/// CPU seconds per call, with one call outstanding on each connection.
pub fn calls(server: &mut Process, calls: u64) -> Result<f64> {
    let address = str::from_utf8(server.read_line()?)?.trim().parse()?;
    let mut connections =
        (0..CONNECTIONS).map(|_| Connection::open(address)).collect::<Result<Vec<_>>>()?;
    let mut turns = |server: &mut Process, count: u64| {
        connections.iter_mut().try_for_each(|connection| connection.post(server.next_id()))?;
        for _ in 1..count {
            for connection in &mut connections {
                connection.check_response()?;
                connection.post(server.next_id())?;
            }
        }
        connections.iter_mut().try_for_each(Connection::check_response)
    };
    let count = calls.div_ceil(CONNECTIONS);
    turns(server, count / 10)?;
    Ok(server.cpu_during(|server| turns(server, count))? / (count * CONNECTIONS) as f64)
}

struct Connection {
    address: SocketAddr,
    stream: BufReader<TcpStream>,
    awaited: u64,
}

impl Connection {
    fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self { address, stream: BufReader::new(stream), awaited: 0 })
    }

    fn post(&mut self, id: u64) -> Result<()> {
        let mut body = Vec::new();
        addition(&mut body, id, "add");
        let head = format!(
            "POST /mcp HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {REVISION}\r\n\
             Mcp-Method: tools/call\r\nMcp-Name: add\r\nContent-Length: {}\r\n\r\n",
            self.address,
            body.len()
        );
        self.awaited = id;
        Ok(self.stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?)
    }

    fn check_response(&mut self) -> Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.stream.read_line(&mut head)? > 0, "the server closed the connection");
        }
        ensure!(head.starts_with("HTTP/1.1 200"), "the server refused: {head}");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.context("a response that is not plain JSON")?.parse()?];
        self.stream.read_exact(&mut body)?;
        ensure!(Message::parse(&body)?.check_sum()? == self.awaited, "the result of another call");
        Ok(())
    }
}
