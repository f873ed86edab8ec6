/// Work.
#[mcp::tool(live)]
fn work() {}

fn main() {}
