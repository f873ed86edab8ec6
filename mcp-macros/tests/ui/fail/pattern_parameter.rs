/// Add two numbers.
#[mcp::tool]
async fn add((left, right): (u32, u32)) -> u32 {
    left + right
}

fn main() {}
