//! A server with one of everything, and a place for callbacks to leave what they saw.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp::{Context, Server};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize, mcp::Notification)]
#[notification(method = "acme/indexed")]
pub struct Indexed {
    pub files: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Report {
    pub files: u64,
}

/// Index some files.
#[mcp::tool]
async fn index(files: u64, ctx: Context) -> Report {
    ctx.debug("starting").await;
    for done in 1..=files {
        ctx.info(format!("file {done}")).await;
        ctx.report_progress_with(done, files, "indexing").await;
    }
    ctx.notify(&Indexed { files }).await;
    Report { files }
}

/// Report every 50 ms.
#[mcp::tool]
async fn plod(steps: u32, ctx: Context) -> &'static str {
    for _ in ctx.track(0..steps) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    "arrived"
}

/// Fail.
#[mcp::tool]
async fn fail() -> mcp::Result<()> {
    mcp::bail!("the disk is full")
}

fn names(typed: &str) -> Vec<String> {
    vec![format!("{typed}a"), format!("{typed}b")]
}

/// Greet somebody.
#[mcp::prompt]
async fn greet(#[arg(complete = names)] name: String, times: Option<usize>) -> String {
    format!("Hello, {name}{}", "!".repeat(times.unwrap_or(1)))
}

/// One note.
#[mcp::resource("notes://{name}", ttl = "5m")]
async fn note(#[arg(complete = names)] name: String) -> Option<String> {
    (name != "missing").then(|| format!("about {name}"))
}

/// The list of notes.
#[mcp::resource("index://notes")]
async fn contents() -> &'static str {
    "tides"
}

pub fn server() -> Server {
    Server::new("library", "2.1.0")
        .instructions("Index first.")
        .tools(mcp::tools![index, plod, fail])
        .prompts(mcp::prompts![greet])
        .resources(mcp::resources![note, contents])
}

/// What callbacks have seen, in order.
pub struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Send + 'static> Seen<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// A callback that keeps something of each value.
    pub fn keep<U, F>(&self, part: F) -> impl Fn(U) + Send + Sync + use<T, U, F>
    where
        F: Fn(U) -> T + Send + Sync,
    {
        let seen = self.0.clone();
        move |value| {
            let kept = part(value);
            seen.lock().unwrap().push(kept);
        }
    }

    pub fn all(&self) -> impl Fn(T) + Send + Sync + use<T> {
        self.keep(|value| value)
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
