struct Library;

#[mcp::service]
impl Library {
    /// Open the library.
    #[mcp::tool]
    fn open(&self) {}
}

#[mcp::service]
impl Library {
    /// Close the library.
    #[mcp::tool]
    fn close(&self) {}
}

fn main() {
    let _ = mcp::Server::new("library", "1.0.0").service(Library);
}
