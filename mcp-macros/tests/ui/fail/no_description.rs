#[mcp::tool]
async fn list() {}

fn main() {
    let _ = mcp::tools![list];
}
