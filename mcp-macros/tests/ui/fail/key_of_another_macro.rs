/// List the files.
#[mcp::tool(mime = "text/plain")]
async fn list() {}

fn main() {}
