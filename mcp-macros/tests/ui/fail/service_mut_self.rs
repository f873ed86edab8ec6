struct Counter(u32);

#[mcp::service]
impl Counter {
    /// Count one more.
    #[mcp::tool]
    async fn bump(&mut self) -> u32 {
        self.0 += 1;
        self.0
    }
}

fn main() {
    let _ = mcp::Server::new("counter", "1.0.0").service(Counter(0));
}
