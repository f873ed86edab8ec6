/// Delete the files.
#[mcp::tool(read_only, destructive)]
async fn delete() {}

fn main() {}
