/// List the files.
#[mcp::tool(timeout = "60")]
async fn list() {}

fn main() {}
