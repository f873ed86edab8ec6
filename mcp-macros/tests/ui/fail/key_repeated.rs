/// List the files.
#[mcp::tool(title = "List", title = "List files")]
async fn list() {}

fn main() {}
