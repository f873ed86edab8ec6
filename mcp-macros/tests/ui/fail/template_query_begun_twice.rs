/// Some rows.
#[mcp::resource("db://rows?kind=all{?limit}")]
pub async fn rows(limit: Option<u32>) -> String {
    format!("{limit:?}")
}

fn main() {}
