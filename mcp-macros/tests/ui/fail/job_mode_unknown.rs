/// Work.
#[mcp::tool(job(always))]
fn work() {}

fn main() {}
