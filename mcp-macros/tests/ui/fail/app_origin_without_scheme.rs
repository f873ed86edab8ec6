/// Work.
#[mcp::app("ui://sales/chart", resources = ["cdn.example.com"])]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
