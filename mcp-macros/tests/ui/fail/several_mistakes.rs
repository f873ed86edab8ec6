#[mcp::tool(idempotant, timeout = "soon")]
async fn list(
    /// Most files to list.
    #[arg(min = 10, max = 1)]
    limit: u32,
) -> u32 {
    limit
}

fn main() {
    // Neither of these adds an error to the four above.
    let _ = mcp::tools![list];
    let _ = list(3);
}
