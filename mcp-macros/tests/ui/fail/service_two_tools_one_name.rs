pub struct Library;

#[mcp::service]
impl Library {
    /// Find a book.
    #[mcp::tool]
    async fn find(&self) {}

    /// Find an author.
    #[mcp::tool(name = "find")]
    async fn find_author(&self) {}
}

fn main() {}
