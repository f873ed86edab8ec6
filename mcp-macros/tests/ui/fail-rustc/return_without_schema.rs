#[derive(serde::Serialize)]
struct Report {
    pages: u32,
}

/// Write a report.
#[mcp::tool]
async fn report() -> mcp::Result<Report> {
    Ok(Report { pages: 1 })
}

fn main() {}
