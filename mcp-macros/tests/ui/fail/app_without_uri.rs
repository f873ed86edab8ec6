/// Work.
#[mcp::app]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
