/// Work.
#[mcp::app("ui://sales/{year}")]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
