/// Review a change.
#[mcp::prompt]
async fn review() -> std::time::Instant {
    std::time::Instant::now()
}

fn main() {}
