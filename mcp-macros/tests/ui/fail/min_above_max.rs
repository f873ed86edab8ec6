/// List the files.
#[mcp::tool]
async fn list(#[arg(min = 10, max = 1)] limit: u32) -> u32 {
    limit
}

fn main() {}
