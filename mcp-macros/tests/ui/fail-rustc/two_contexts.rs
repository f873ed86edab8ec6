use mcp::Context;

/// List the files.
#[mcp::tool]
async fn list(ctx: Context, again: &Context) {
    ctx.info("one");
    again.info("two");
}

fn main() {}
