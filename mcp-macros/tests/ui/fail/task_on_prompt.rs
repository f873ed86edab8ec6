/// Write the report.
#[mcp::prompt(task)]
async fn report() -> String {
    String::new()
}

fn main() {}
