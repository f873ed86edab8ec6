#[mcp::service]
pub struct Library;

fn main() {}
