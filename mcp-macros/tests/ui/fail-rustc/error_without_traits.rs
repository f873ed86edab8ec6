struct Refused;

/// Write a report.
#[mcp::tool]
async fn report() -> Result<String, Refused> {
    Err(Refused)
}

fn main() {}
