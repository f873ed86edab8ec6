/// Count slowly.
#[mcp::tool]
async fn count() -> u32 {
    let count = std::rc::Rc::new(1);
    tokio::task::yield_now().await;
    *count
}

fn main() {
    let _ = mcp::tools![count];
}
