/// Find a book.
#[mcp::tool]
async fn find() {}

/// Find an author.
#[mcp::tool(name = "find")]
async fn find_author() {}

fn main() {
    let _ = mcp::tools![find, find_author];
}
