/// Work.
#[mcp::tool(heartbeat = "0s")]
fn work() {}

fn main() {}
