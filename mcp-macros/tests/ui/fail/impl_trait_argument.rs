/// Show a value.
#[mcp::tool]
async fn show(value: impl ToString) -> String {
    value.to_string()
}

fn main() {}
