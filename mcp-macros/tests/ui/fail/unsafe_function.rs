/// Read a register.
#[mcp::tool]
unsafe fn peek() {}

fn main() {}
