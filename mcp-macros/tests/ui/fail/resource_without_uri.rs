/// The index of the notes.
#[mcp::resource]
async fn index() -> String {
    String::new()
}

fn main() {}
