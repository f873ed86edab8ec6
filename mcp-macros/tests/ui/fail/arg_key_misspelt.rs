/// List the files.
#[mcp::tool]
async fn list(#[arg(defualt = 10)] limit: u32) -> u32 {
    limit
}

fn main() {}
