/// One note.
#[mcp::resource("notes://{name")]
async fn note(name: String) -> String {
    name
}

fn main() {}
