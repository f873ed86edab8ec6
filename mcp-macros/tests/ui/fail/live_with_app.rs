/// Work.
#[mcp::app("ui://sales/chart")]
fn page() -> &'static str {
    "<!doctype html>"
}

/// Work.
#[mcp::tool(job, live, app = page)]
fn work() {}

fn main() {}
