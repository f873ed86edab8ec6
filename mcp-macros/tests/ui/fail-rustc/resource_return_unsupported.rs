/// The time.
#[mcp::resource("clock://now")]
async fn now() -> std::time::Instant {
    std::time::Instant::now()
}

fn main() {}
