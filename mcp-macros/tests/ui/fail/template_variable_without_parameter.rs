/// One note.
#[mcp::resource("notes://{folder}/{name}")]
async fn note(name: String) -> String {
    name
}

fn main() {
    let _ = mcp::resources![note];
}
