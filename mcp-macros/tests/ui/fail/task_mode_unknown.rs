/// Write the report.
#[mcp::tool(task(later))]
async fn report() -> String {
    String::new()
}

fn main() {}
