#[derive(serde::Serialize, mcp::Notification)]
#[notification(method = "notifications/progress")]
struct Progress {
    done: u64,
}

fn main() {
    mcp::Context::detached().notify(&Progress { done: 1 });
}
