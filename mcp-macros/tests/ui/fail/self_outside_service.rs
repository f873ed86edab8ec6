pub struct Library;

impl Library {
    /// Count the books.
    #[mcp::tool]
    pub async fn count(&self) -> usize {
        0
    }
}

fn main() {}
