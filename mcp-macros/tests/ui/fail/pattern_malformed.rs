/// Greet someone.
#[mcp::tool]
async fn greet(#[arg(pattern = "[a-z")] name: String) -> String {
    name
}

fn main() {}
