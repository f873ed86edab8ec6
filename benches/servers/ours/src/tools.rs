//! The five tools.

use std::time::Duration;

use mcp::{Context, Server};

pub fn server() -> Server {
    Server::new("bench", "1.0.0").tools(mcp::tools![add, echo, progress, log, sleep])
}

/// Add two numbers.
#[mcp::tool]
async fn add(a: i64, b: i64) -> String {
    (a + b).to_string()
}

/// Return the text.
#[mcp::tool]
async fn echo(text: String) -> String {
    text
}

/// Report each of a number of steps.
#[mcp::tool]
async fn progress(count: u32, ctx: Context) -> String {
    for step in 1..=count {
        ctx.report_progress(step, count).await;
    }
    "done".into()
}

/// Log a number of lines.
#[mcp::tool]
async fn log(count: u32, ctx: Context) -> String {
    for line in 1..=count {
        ctx.info(format!("line {line}")).await;
    }
    "done".into()
}

/// Wait.
#[mcp::tool]
async fn sleep(ms: u64) -> String {
    tokio::time::sleep(Duration::from_millis(ms)).await;
    "done".into()
}
