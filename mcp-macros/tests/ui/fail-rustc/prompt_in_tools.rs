/// Review a change.
#[mcp::prompt]
async fn review(diff: String) -> String {
    diff
}

fn main() {
    let _ = mcp::tools![review];
}
