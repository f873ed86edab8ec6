/// List the files.
#[mcp::tool(timeout = "a while")]
async fn list() {}

fn main() {}
