//! Tools that a test steers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mcp::{Answer, Context, Server, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::harness::{bare_server, eventually};

pub struct Gate {
    steps: Semaphore,
    entered: AtomicUsize,
    left: AtomicUsize,
}

impl Gate {
    pub fn open(&self) {
        self.steps.add_permits(1);
    }

    pub fn entries(&self) -> usize {
        self.entered.load(SeqCst)
    }

    pub fn is_occupied(&self) -> bool {
        self.entries() > self.left.load(SeqCst)
    }

    pub async fn until_occupied(&self, wanted: bool) {
        eventually("the handler came or went", async || self.is_occupied() == wanted).await;
    }

    async fn pass(&self) {
        struct Leaving<'a>(&'a Gate);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.left.fetch_add(1, SeqCst);
            }
        }
        self.entered.fetch_add(1, SeqCst);
        let _leaving = Leaving(self);
        self.steps.acquire().await.unwrap().forget();
    }
}

pub type Shared = State<Arc<Gate>>;

pub fn server() -> (Server, Arc<Gate>) {
    let gate = Arc::new(Gate { steps: Semaphore::new(0), entered: 0.into(), left: 0.into() });
    let tools = mcp::tools![
        wait, add, count, insist, fail, hurry, ask, ask_both, impatient, later, together, unmarked,
        large,
    ];
    (bare_server().state(gate.clone()).tools(tools), gate)
}

/// Wait at the gate.
#[mcp::tool(task)]
async fn wait(gate: Shared) -> &'static str {
    gate.pass().await;
    "passed"
}

#[derive(Serialize, JsonSchema)]
struct Sum {
    sum: u32,
}

/// Add on a blocking thread.
#[mcp::tool(task)]
fn add(a: u16, b: u16) -> Sum {
    Sum { sum: u32::from(a) + u32::from(b) }
}

/// Report three steps, with the gate after each.
#[mcp::tool(task)]
async fn count(gate: Shared, ctx: Context) {
    ctx.info("counting").await;
    ctx.report_progress_with(1, 1000, "Reading hunter2");
    gate.pass().await;
    for done in 2..=10 {
        ctx.report_progress(done, 1000);
    }
    gate.pass().await;
}

/// Run only as a task.
#[mcp::tool(task(required))]
async fn insist() {}

/// Fail in the way that is named.
#[mcp::tool(task)]
async fn fail(how: &str) -> mcp::Result<()> {
    match how {
        "tool" => mcp::bail!("hunter2 was refused"),
        "protocol" => {
            let error = mcp::Error::custom(7, "hunter2 was refused");
            Err(error.with_data(serde_json::json!({"tried": "hunter2"})).into())
        }
        _ => panic!("as the test asked"),
    }
}

/// Wait at the gate, but not for long.
#[mcp::tool(task, timeout = "500ms")]
async fn hurry(gate: Shared) {
    gate.pass().await;
}

/// Wait at the gate, for callers who may.
#[mcp::tool(task, scopes = ["jobs"])]
pub async fn guarded(gate: Shared) {
    gate.pass().await;
}

#[derive(Deserialize, JsonSchema)]
struct Person {
    name: String,
}

async fn name(ctx: &Context, key: &str) -> Result<String, mcp::Error> {
    Ok(match ctx.elicit::<Person>(key, "Who?").await? {
        Answer::Accepted(person) => person.name,
        _ => "nobody".into(),
    })
}

/// Pass the gate, then ask twice in turn.
#[mcp::tool(task)]
async fn ask(gate: Shared, ctx: Context) -> mcp::Result<String> {
    gate.pass().await;
    Ok(format!("{} then {}", name(&ctx, "first").await?, name(&ctx, "second").await?))
}

/// Ask twice at once.
#[mcp::tool(task)]
async fn ask_both(ctx: Context) -> mcp::Result<String> {
    let (first, second) = tokio::try_join!(name(&ctx, "first"), name(&ctx, "second"))?;
    Ok(format!("{first} and {second}"))
}

/// Ask until the gate opens, then wait at it again.
#[mcp::tool(task)]
async fn impatient(gate: Shared, ctx: Context) {
    tokio::select! {
        _ = name(&ctx, "first") => {}
        () = gate.pass() => {}
    }
    gate.pass().await;
}

/// Ask once before becoming a task, and once after.
#[mcp::tool(task(deferred))]
async fn later(quick: bool, ctx: Context) -> mcp::Result<String> {
    if quick {
        return Ok("at once".into());
    }
    let first = name(&ctx, "first").await?;
    ctx.start_task().await?;
    ctx.start_task().await?;
    Ok(format!("{first} then {}", name(&ctx, "second").await?))
}

/// Become a task while a question is open.
#[mcp::tool(task(deferred))]
async fn together(ctx: Context) -> mcp::Result<String> {
    Ok(tokio::try_join!(name(&ctx, "first"), ctx.start_task())?.0)
}

/// Try to become a task without being marked.
#[mcp::tool]
async fn unmarked(ctx: Context) -> mcp::Result<()> {
    Ok(ctx.start_task().await?)
}

/// Return this many bytes.
#[mcp::tool(task)]
async fn large(bytes: usize) -> String {
    "x".repeat(bytes)
}
