/// One note.
#[mcp::resource("notes://{nmae}")]
async fn note(name: String) -> String {
    name
}

fn main() {}
