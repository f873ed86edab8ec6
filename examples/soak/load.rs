//! The client: sends random requests in bursts, cancels some, and checks the answers to the rest.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdin, ChildStdout};

use anyhow::{Context, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Success,
    ToolFailure,
    ProtocolError,
    /// The request runs until it is cancelled.
    Never,
}

pub struct Load {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    rng: Rng,
    leaks: bool,
    last_id: u64,
    awaited: HashMap<u64, Answer>,
    pub cancelled: u64,
}

impl Load {
    pub fn connect(input: ChildStdin, output: ChildStdout, leaks: bool) -> mcp::Result<Self> {
        let (output, rng) = (BufReader::new(output).lines(), Rng::with_seed(1));
        let mut load =
            Self { input, output, rng, leaks, last_id: 0, awaited: HashMap::new(), cancelled: 0 };
        let client = json!({"name": "soak", "version": "1.0.0"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        load.request("initialize", hello, Answer::Success)?;
        load.read_answers()?;
        load.send(json!({"method": "notifications/initialized"}))?;
        Ok(load)
    }

    /// Each cancellation follows its request by a random number of other requests.
    pub fn burst(&mut self, requests: u64) -> mcp::Result<()> {
        let mut doomed = Vec::new();
        for _ in 0..requests {
            let (method, mut params, answer) = self.any_request();
            params["_meta"] = self.any_meta();
            self.request(method, params, answer)?;
            if answer == Answer::Never || self.rng.u8(..10) == 0 {
                doomed.push(self.last_id);
            }
            if !doomed.is_empty() && self.rng.u8(..8) == 0 {
                let id = doomed.swap_remove(self.rng.usize(..doomed.len()));
                self.cancel(id)?;
            }
        }
        doomed.into_iter().try_for_each(|id| self.cancel(id))?;
        self.read_answers()
    }

    /// Ends the server's input, and reads what it still sends.
    pub fn close(mut self) -> mcp::Result<()> {
        drop(self.input);
        Ok(self.output.try_for_each(|line| line.map(drop))?)
    }

    fn any_request(&mut self) -> (&'static str, Value, Answer) {
        let prefix = if self.rng.u8(..4) == 0 { "mounted_" } else { "" };
        let call = |name: &str, arguments: Value, answer| {
            (
                "tools/call",
                json!({"name": format!("{prefix}{name}"), "arguments": arguments}),
                answer,
            )
        };
        let plain = |name, answer| call(name, json!({}), answer);
        // Never the same twice, so that anything kept by name would grow.
        let name = format!("name{}", self.last_id);
        match self.rng.u8(..100) {
            0..25 if self.leaks => plain("leak", Answer::Success),
            0..30 => call("add", json!({"numbers": [1, 2, 3]}), Answer::Success),
            30..40 => call("add", json!({"numbers": "[1, 2]", name: true}), Answer::Success),
            40..45 => call("add", json!({"numbers": [256]}), Answer::ToolFailure),
            45..57 => plain("report", Answer::Success),
            57..60 => plain("ripen", Answer::Success),
            60..68 => plain("shielded", Answer::Success),
            68..70 => plain("blocking", Answer::Success),
            70..75 => plain("fail", Answer::ToolFailure),
            75..77 => plain("explode", Answer::ToolFailure),
            77..82 => plain("overrun", Answer::ToolFailure),
            82..87 => plain("endless", Answer::Never),
            87..90 => plain(&name, Answer::ProtocolError),
            90..95 => {
                ("resources/read", json!({"uri": format!("notes://{name}")}), Answer::Success)
            }
            _ => {
                let params = json!({"name": "greet", "arguments": {"name": name}});
                ("prompts/get", params, Answer::Success)
            }
        }
    }

    /// Makes a request a legacy or a modern one.
    fn any_meta(&mut self) -> Value {
        let mut meta = json!({"progressToken": self.last_id});
        if self.rng.bool() {
            meta["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
            meta["io.modelcontextprotocol/logLevel"] = json!("info");
        }
        meta
    }

    fn request(&mut self, method: &str, params: Value, answer: Answer) -> mcp::Result<()> {
        self.last_id += 1;
        self.awaited.insert(self.last_id, answer);
        self.send(json!({"id": self.last_id, "method": method, "params": params}))
    }

    fn cancel(&mut self, id: u64) -> mcp::Result<()> {
        self.awaited.remove(&id);
        self.cancelled += 1;
        self.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}}))
    }

    fn send(&mut self, mut message: Value) -> mcp::Result<()> {
        message["jsonrpc"] = json!("2.0");
        Ok(self.input.write_all(format!("{message}\n").as_bytes())?)
    }

    fn read_answers(&mut self) -> mcp::Result<()> {
        while !self.awaited.is_empty() {
            let line = self.output.next().context("the server closed its output")??;
            let message: Value = serde_json::from_str(&line)?;
            if message["method"] == "ping" {
                self.send(json!({"id": message["id"], "result": {}}))?;
            }
            let id = message["id"].as_u64().filter(|_| message.get("method").is_none());
            // An answer may have left before its cancellation arrived.
            let Some(expected) = id.and_then(|id| self.awaited.remove(&id)) else { continue };
            let answer = match message.get("result") {
                Some(result) if result["isError"] == true => Answer::ToolFailure,
                Some(_) => Answer::Success,
                None => Answer::ProtocolError,
            };
            ensure!(answer == expected, "expected {expected:?}, got {line}");
        }
        Ok(())
    }
}
