/// List the files.
#[mcp::tool]
async fn list(#[arg(min = 1, min = 2)] limit: u32) -> u32 {
    limit
}

fn main() {}
