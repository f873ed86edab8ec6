/// Show a value.
#[mcp::tool]
async fn show<T: ToString>(value: T) -> String {
    value.to_string()
}

fn main() {
    let _ = mcp::tools![show];
}
