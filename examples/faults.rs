//! A stdio server whose tools misbehave in the ways that break other servers.
//!
//! The tests run it as a real process. It is also handy for seeing how a host copes.

use std::io::{Read, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use mcp::Context;

/// Print to standard output, where the protocol runs.
#[mcp::tool]
async fn print_noise() -> std::io::Result<&'static str> {
    print!("noise from print");
    std::io::stdout().flush()?;
    Ok("printed")
}

/// Read standard input to its end, and tell how many bytes came.
#[mcp::tool]
fn read_input() -> std::io::Result<usize> {
    std::io::stdin().read_to_end(&mut Vec::new())
}

/// Run a child process that inherits both standard streams, and uses them.
#[mcp::tool]
fn run_child() -> std::io::Result<bool> {
    Ok(Command::new(std::env::current_exe()?).arg("--child").status()?.success())
}

/// Report, then hold the thread without ever yielding until a file appears.
#[mcp::tool]
async fn compute(until_file: &std::path::Path, yield_first: bool, ctx: Context) -> &'static str {
    if yield_first {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    ctx.report_progress(1, 2);
    while !until_file.exists() {
        std::thread::sleep(Duration::from_millis(2));
    }
    "computed"
}

/// Wait a while.
#[mcp::tool]
async fn nap(ms: u64, ctx: Context) -> &'static str {
    ctx.info("started").await;
    tokio::time::sleep(Duration::from_millis(ms)).await;
    "rested"
}

/// Block a thread for ever.
#[mcp::tool]
fn block(ctx: Context) {
    ctx.info("started");
    loop {
        std::thread::park();
    }
}

/// Block the runtime's own thread for ever.
#[mcp::tool]
async fn block_runtime(ctx: Context) {
    block(ctx);
}

/// Panic with a text that the client must not see.
#[mcp::tool]
async fn explode() {
    panic!("the password is hunter2");
}

/// Log at two levels.
#[mcp::tool]
async fn complain(ctx: Context) {
    ctx.info("a quiet remark").await;
    ctx.warning("a loud complaint").await;
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "--child") {
        println!("noise from a child, which read {:?} bytes", read_input().ok());
        return ExitCode::SUCCESS;
    }
    mcp::Server::new("faults", "1.0.0")
        .tools(mcp::tools![print_noise, read_input, run_child, compute, nap])
        .tools(mcp::tools![block, block_runtime, explode, complain])
        .drain_period(Duration::from_secs(2))
        .run()
}
