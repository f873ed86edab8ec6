/// Work.
#[mcp::app("https://sales/chart")]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
