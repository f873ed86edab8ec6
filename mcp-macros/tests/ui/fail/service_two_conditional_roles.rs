pub struct Library;

#[mcp::service]
impl Library {
    /// Greet.
    #[cfg_attr(true, mcp::tool)]
    #[cfg_attr(not(false), mcp::prompt)]
    pub fn greet(&self) -> &'static str {
        "hello"
    }
}

fn main() {}
