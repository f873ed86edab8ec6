//! The five tools and two jobs, with a window of as many milliseconds as the argument says.

mod tools;

use std::process::ExitCode;
use std::time::Duration;

/// Add two numbers, as a job.
#[mcp::tool(job)]
async fn job_add(a: i64, b: i64) -> String {
    (a + b).to_string()
}

/// Never end.
#[mcp::tool(job)]
async fn endless(ctx: mcp::Context) {
    // JSON does not give this number back exactly, which must not look like a change.
    ctx.report_progress(93.33333333333333, 100);
    std::future::pending::<()>().await;
}

fn main() -> mcp::Result<ExitCode> {
    let window = Duration::from_millis(std::env::args().nth(1).unwrap_or_default().parse()?);
    Ok(tools::server().tools(mcp::tools![job_add, endless]).job_window(window).run())
}
