/// Work.
#[mcp::resource("ui://sales/chart")]
fn page() -> &'static str {
    "<!doctype html>"
}

/// Work.
#[mcp::tool(app = page)]
fn work() {}

fn main() {}
