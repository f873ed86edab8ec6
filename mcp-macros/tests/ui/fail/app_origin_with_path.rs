/// Work.
#[mcp::app("ui://sales/chart", connect = ["https://api.example.com/v1"])]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
