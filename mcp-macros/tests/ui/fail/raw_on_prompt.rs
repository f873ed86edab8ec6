/// Read a file.
#[mcp::prompt]
pub async fn read(#[arg(raw)] path: String) -> String {
    path
}

fn main() {}
