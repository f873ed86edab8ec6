struct Shop;

#[mcp::service]
impl Shop {
    fn page() -> &'static str {
        "<!doctype html>"
    }

    /// Work.
    #[mcp::tool(app = Self::page)]
    fn work(&self) {}
}

fn main() {}
