/// Search the files.
#[mcp::tool]
pub struct Search {
    pub query: String,
}

fn main() {}
