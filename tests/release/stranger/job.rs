//! A server whose call outlasts a short window.

/// Take a second.
#[mcp::tool(job)]
fn ripen(ctx: mcp::Context) -> &'static str {
    ctx.warning("One is bruised.");
    std::thread::sleep(std::time::Duration::from_secs(1));
    "ripe"
}

fn main() -> std::process::ExitCode {
    mcp::Server::new("stranger", "1.0.0").tools(mcp::tools![ripen]).run()
}
