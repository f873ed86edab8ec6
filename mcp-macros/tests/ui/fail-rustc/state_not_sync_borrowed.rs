use std::rc::Rc;

/// Count.
#[mcp::tool]
fn count(text: &mcp::State<Rc<String>>, extra: usize) -> usize {
    text.len() + extra
}

fn main() {}
