struct Report;

/// Write a report.
#[mcp::tool]
async fn report() -> Report {
    Report
}

fn main() {
    let _ = mcp::tools![report];
}
