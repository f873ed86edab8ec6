/// List the files.
#[mcp::tool(name = "list files")]
async fn list() {}

fn main() {}
