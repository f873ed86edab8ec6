/// Read a file.
#[mcp::tool]
pub async fn read(#[arg(raw)] path: String) -> String {
    path
}

fn main() {}
