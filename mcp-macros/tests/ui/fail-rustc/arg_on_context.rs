/// List the files.
#[mcp::tool]
async fn list(#[arg(rename = "context")] ctx: mcp::Context) {
    ctx.info("listing");
}

fn main() {}
