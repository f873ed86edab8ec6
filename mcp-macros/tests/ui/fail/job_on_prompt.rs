/// Work.
#[mcp::prompt(job)]
fn greet() -> &'static str {
    "Hello"
}

fn main() {}
