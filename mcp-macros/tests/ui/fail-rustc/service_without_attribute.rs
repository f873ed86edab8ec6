struct Library;

fn main() {
    let _ = mcp::Server::new("library", "1.0.0").service(Library);
}
