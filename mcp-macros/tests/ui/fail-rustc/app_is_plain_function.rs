/// Work.
#[mcp::tool(app = page)]
fn work() {}

fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
