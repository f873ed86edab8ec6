/// List the files.
#[mcp::tool(colour = "red")]
async fn list() {}

fn main() {}
