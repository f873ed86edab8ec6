#[derive(serde::Serialize)]
struct Indexed {
    files: u64,
}

fn main() {
    mcp::Context::detached().notify(&Indexed { files: 1 });
}
