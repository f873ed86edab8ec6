/// Work.
#[mcp::tool(task, job)]
fn work() {}

fn main() {}
