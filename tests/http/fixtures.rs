//! The server under test, whose tools tell the test what they do and wait for its word.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use mcp::{Context, Server, State, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::web::{Client, PATIENCE, Reply};

pub const SECOND: Duration = Duration::from_secs(1);
pub const PROGRESS: &str = "notifications/progress";
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

#[derive(Serialize, Deserialize, mcp::Notification)]
#[notification(method = "acme/indexed")]
pub struct Indexed {
    pub label: String,
}

/// The test's line to the running tools.
#[derive(Clone)]
pub struct Probe {
    events: watch::Sender<Vec<String>>,
    gate: Arc<Semaphore>,
    blocking_gate: Arc<(Mutex<bool>, Condvar)>,
}

impl Probe {
    pub fn record(&self, event: String) {
        self.events.send_modify(|events| events.push(event));
    }

    pub fn has_seen(&self, event: &str) -> bool {
        self.events.borrow().iter().any(|seen| seen == event)
    }

    pub async fn wait_for(&self, event: &str) {
        let mut events = self.events.subscribe();
        let seen = events.wait_for(|events| events.iter().any(|seen| seen == event));
        assert!(timeout(PATIENCE, seen).await.is_ok(), "{event:?} never happened");
    }

    /// Lets every held tool go on, now and later.
    pub fn release(&self) {
        self.gate.close();
        *self.blocking_gate.0.lock().unwrap() = true;
        self.blocking_gate.1.notify_all();
    }

    /// Waits for the release, recording `started`, and then `finished` or `dropped`.
    async fn hold(&self, label: &str) {
        struct Ending<'a>(&'a Probe, &'a str, &'static str);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.record(format!("{} {}", self.1, self.2));
            }
        }
        let mut ending = Ending(self, label, "dropped");
        self.record(format!("{label} started"));
        self.gate.acquire().await.unwrap_err();
        ending.2 = "finished";
    }

    /// Occupies the thread until the release.
    fn block(&self) -> &'static str {
        let (is_open, opened) = &*self.blocking_gate;
        let waiting = opened.wait_timeout_while(is_open.lock().unwrap(), PATIENCE / 4, |is| !*is);
        if waiting.unwrap().1.timed_out() { "never released" } else { "released" }
    }
}

/// Give back a text.
#[mcp::tool]
async fn echo(text: String) -> String {
    text
}

/// Send one message of each kind, wait for the release, and send some more.
#[mcp::tool]
async fn chatty(label: String, probe: State<Probe>, ctx: Context) -> String {
    ctx.report_progress_with(1, 2, &label).await;
    ctx.info(format!("{label} begins")).await;
    ctx.notify(&Indexed { label: label.clone() }).await;
    probe.hold(&label).await;
    ctx.debug(format!("{label} in detail")).await;
    ctx.warning(format!("{label} ends")).await;
    ctx.report_progress_with(2, 2, &label).await;
    label
}

/// Wait for the release in silence.
#[mcp::tool]
async fn quiet(label: String, probe: State<Probe>) -> String {
    probe.hold(&label).await;
    label
}

/// Take some seconds, in silence.
#[mcp::tool]
async fn nap(seconds: u32) -> &'static str {
    sleep(SECOND * seconds).await;
    "rested"
}

/// Report, then keep a worker of the runtime busy. With `late`, yield once before all that.
#[mcp::tool]
async fn crunch(late: bool, probe: State<Probe>, ctx: Context) -> &'static str {
    if late {
        sleep(Duration::from_millis(50)).await;
    }
    ctx.report_progress(1, 2).await;
    ctx.info("crunching").await;
    ctx.notify(&Indexed { label: "crunch".into() }).await;
    probe.block()
}

/// Report, then block a thread of its own.
#[mcp::tool]
fn crunch_blocking(probe: State<Probe>, ctx: Context) -> &'static str {
    ctx.report_progress(1, 2);
    ctx.info("crunching");
    ctx.notify(&Indexed { label: "crunch".into() });
    probe.block()
}

/// Do work that must finish.
#[mcp::tool]
async fn pay(probe: State<Probe>, ctx: Context) {
    ctx.report_progress(1, 2).await;
    ctx.shield(async move { probe.hold("payment").await }).await;
}

/// Log a kilobyte, many times.
#[mcp::tool]
async fn flood(count: u32, probe: State<Probe>, ctx: Context) {
    for number in 0..count {
        ctx.info(format!("{number:01000}")).await;
    }
    probe.record("flood finished".into());
}

/// Take arguments that travel in headers too.
#[mcp::tool]
async fn route(
    #[arg(header = "Region")] region: Option<String>,
    #[arg(header = "Shard")] shard: Option<i64>,
    #[arg(header = "Fast")] fast: Option<bool>,
) -> String {
    json!([region, shard, fast]).to_string()
}

/// Tell a header of the request.
#[mcp::tool]
async fn header(name: &str, ctx: Context) -> String {
    ctx.headers().unwrap()[name].to_str().unwrap().into()
}

/// One note.
#[mcp::resource("notes://{name}")]
async fn note(name: String) -> String {
    name
}

/// Say hello.
#[mcp::prompt]
async fn greeting() -> &'static str {
    "Hello"
}

pub fn probed() -> (Server, Probe) {
    let probe = Probe {
        events: watch::Sender::default(),
        gate: Arc::new(Semaphore::new(0)),
        blocking_gate: Arc::default(),
    };
    let server = Server::new("web", "1.0.0")
        .state(probe.clone())
        .tools(mcp::tools![echo, chatty, quiet, nap, crunch, crunch_blocking])
        .tools(mcp::tools![pay, flood, route, header])
        .resources(mcp::resources![note])
        .prompts(mcp::prompts![greeting]);
    (server, probe)
}

/// The server, with no tool held back.
pub fn server() -> Server {
    let (server, probe) = probed();
    probe.release();
    server
}

pub fn tool_with_schema(name: &str, schema: Value) -> Tool {
    Tool::new(name, "Made at run time.", schema, |_: Value, _: Context| async { Ok("ran") })
}

pub fn tool_named(name: &str) -> Tool {
    tool_with_schema(name, json!({"type": "object"}))
}

/// Starts `chatty` and reads as far as the last message that it sends before it waits.
pub async fn start_chatty(client: &Client, label: &str) -> (Reply, Vec<Value>) {
    let mut reply = client.draft_call("chatty", json!({"label": label})).send().await;
    let mut messages = vec![reply.next().await];
    while messages.last().unwrap()["method"] != "acme/indexed" {
        messages.push(reply.next().await);
    }
    (reply, messages)
}

/// Opens a modern stream for changes to the tools, and reads its acknowledgement.
pub async fn listen(client: &Client) -> Reply {
    let params = json!({"notifications": {"toolsListChanged": true}});
    let mut reply = client.draft("subscriptions/listen", params).send().await;
    assert_eq!(reply.next().await["method"], "notifications/subscriptions/acknowledged");
    reply
}

/// The status of a small request that any working client can make.
pub async fn status_of_list(client: &Client) -> u16 {
    client.draft("prompts/list", json!({})).send().await.status
}

pub fn methods(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["method"].as_str().unwrap_or("response")).collect()
}
