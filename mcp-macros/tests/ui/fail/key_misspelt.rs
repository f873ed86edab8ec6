/// List the files.
#[mcp::tool(readonly)]
async fn list() {}

fn main() {
    let _ = mcp::tools![list];
}
