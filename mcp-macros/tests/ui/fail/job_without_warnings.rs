/// Work.
#[mcp::tool(job, show_warnings = false)]
fn work() {}

fn main() {}
