/// Add a full stop.
#[mcp::tool]
async fn finish(text: &mut String) {
    text.push('.');
}

fn main() {}
