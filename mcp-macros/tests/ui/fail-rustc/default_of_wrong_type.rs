/// List the files.
#[mcp::tool]
async fn list(#[arg(default = "ten")] limit: u32) -> u32 {
    limit
}

fn main() {}
