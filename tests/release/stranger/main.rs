//! A server that depends on nothing but `mcp-runtime`.

/// Add two numbers.
#[mcp::tool]
async fn add(a: i64, #[arg(default = 2)] b: i64, ctx: mcp::Context) -> mcp::Result<i64> {
    ctx.report_progress(1, 1).await;
    Ok(a + b)
}

fn main() -> std::process::ExitCode {
    mcp::Server::new("stranger", "1.0.0").tools(mcp::tools![add]).run()
}
