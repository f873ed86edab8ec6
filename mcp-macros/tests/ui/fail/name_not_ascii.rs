/// Measure a file.
#[mcp::tool]
async fn größe() {}

fn main() {}
