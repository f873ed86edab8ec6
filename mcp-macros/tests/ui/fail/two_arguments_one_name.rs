/// Copy a file.
#[mcp::tool]
async fn copy(path: String, #[arg(rename = "path")] target: String) -> String {
    path + &target
}

fn main() {}
