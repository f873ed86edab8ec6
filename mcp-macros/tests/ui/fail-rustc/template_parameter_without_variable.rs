/// One note.
#[mcp::resource("notes://{name}")]
async fn note(name: String, folder: String) -> String {
    folder + &name
}

fn main() {}
