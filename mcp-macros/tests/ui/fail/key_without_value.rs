/// List the files.
#[mcp::tool(timeout)]
async fn list() {}

fn main() {}
