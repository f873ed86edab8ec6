/// Write the report.
#[mcp::resource("report://all", task(required))]
async fn report() -> String {
    String::new()
}

fn main() {}
