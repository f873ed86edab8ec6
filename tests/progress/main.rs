//! Progress and cancellation for real work: parts, counters, readers and child processes.

#[path = "../support/mod.rs"]
mod support;

mod counting;
mod on_cancel;
mod parts;
#[cfg(unix)]
mod run;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use mcp::{Context, Server, ServerHandle, State};
use serde_json::json;
use support::{MODERN, Peer, Transcript};

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What the tools below do.
struct Body(Box<dyn Fn(Context) -> Work + Send + Sync>);

/// Do the test's work.
#[mcp::tool]
async fn work(body: State<Body>, ctx: Context) {
    (body.0)(ctx).await;
}

/// Do the test's work, in a second at most.
#[mcp::tool(timeout = "1s")]
async fn hurry(body: State<Body>, ctx: Context) {
    (body.0)(ctx).await;
}

/// Do the test's work on a thread that it blocks.
#[mcp::tool]
fn block(body: State<Body>, ctx: Context) {
    tokio::runtime::Handle::current().block_on((body.0)(ctx));
}

async fn serve<F>(body: impl Fn(Context) -> F + Send + Sync + 'static) -> (Peer, ServerHandle)
where
    F: Future<Output = ()> + Send + 'static,
{
    let server = Server::new("fixture", "1.0.0")
        .state(Body(Box::new(move |ctx| Box::pin(body(ctx)))))
        .tools(mcp::tools![work, hurry, block])
        .drain_period(Duration::from_millis(100));
    let handle = server.handle();
    let mut peer = Peer::connect(server, MODERN).await;
    peer.set_log_level("info").await;
    (peer, handle)
}

/// Calls a tool with this body. It must succeed, and have nothing dropped.
async fn call<F>(body: impl Fn(Context) -> F + Send + Sync + 'static) -> Transcript
where
    F: Future<Output = ()> + Send + 'static,
{
    let (mut peer, handle) = serve(body).await;
    let called = peer.call("work", json!({})).await;
    assert!(!called.is_error(), "{}", called.response);
    assert_eq!(dropped(&handle), 0, "{:?}", handle.drops());
    called
}

fn dropped(handle: &ServerHandle) -> u64 {
    handle.drops().iter().map(|drop| drop.count()).sum()
}

/// Counts something that happens on any thread.
#[derive(Clone)]
struct Tally(Arc<tokio::sync::watch::Sender<u32>>);

impl Tally {
    fn new() -> Self {
        Self(Arc::new(tokio::sync::watch::Sender::new(0)))
    }

    fn add(&self) {
        self.0.send_modify(|count| *count += 1);
    }

    fn count(&self) -> u32 {
        *self.0.borrow()
    }

    async fn reaches(&self, least: u32) {
        let mut counts = self.0.subscribe();
        let reached = counts.wait_for(|count| *count >= least);
        tokio::time::timeout(Duration::from_secs(30), reached).await.expect("it stays").unwrap();
    }
}
