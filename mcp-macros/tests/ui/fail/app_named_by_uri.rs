/// Work.
#[mcp::tool(app = "ui://sales/chart")]
fn work() {}

fn main() {}
