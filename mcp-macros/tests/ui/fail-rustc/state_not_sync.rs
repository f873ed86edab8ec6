use std::cell::RefCell;

struct Counter(RefCell<u32>);

/// Count.
#[mcp::tool]
fn count(counter: mcp::State<Counter>) -> u32 {
    counter.0.replace_with(|count| *count + 1)
}

fn main() {}
