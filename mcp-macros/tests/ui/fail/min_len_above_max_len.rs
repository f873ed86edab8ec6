/// Greet someone.
#[mcp::tool]
async fn greet(#[arg(min_len = 10, max_len = 1)] name: String) -> String {
    name
}

fn main() {}
