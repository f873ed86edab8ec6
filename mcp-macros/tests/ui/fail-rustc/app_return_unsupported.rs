/// Work.
#[mcp::app("ui://sales/chart")]
fn page() -> Vec<u8> {
    Vec::new()
}

fn main() {}
