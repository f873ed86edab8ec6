//! Generated code reaches the runtime only through `crate = path`, and relies on no name in scope.
#![deny(warnings)]

extern crate mcp as framework;
// With these names taken, any path that ignores `crate = ..` fails to resolve.
extern crate core as mcp;
extern crate core as serde_json;
extern crate core as tokio;

mod wrapper {
    pub(crate) use framework as inner;
}

#[allow(dead_code)]
mod shadowed {
    struct Option;
    struct Result;
    struct Box;
    struct Vec;
    struct Some;
    struct None;
    struct Ok;
    struct Err;

    /// Doubles a number.
    #[framework::tool(crate = crate::wrapper::inner, timeout = "1s")]
    pub fn double(#[arg(default = 1, min = 0)] number: u32) -> u32 {
        number * 2
    }
}

/// Reviews a change.
#[framework::prompt(crate = framework)]
async fn review(diff: String) -> String {
    diff
}

/// One note.
#[framework::resource("notes://{name}", crate = framework)]
async fn note(name: String) -> String {
    name
}

struct Library;

#[framework::service(crate = framework)]
impl Library {
    /// Counts the books.
    #[framework::tool]
    fn count(&self) -> usize {
        0
    }
}

#[derive(serde::Serialize, framework::Notification)]
#[notification(method = "acme/indexed", crate = framework)]
struct Indexed {}

fn main() {
    let _ = framework::Server::new("renamed", "1.0.0")
        .tools(framework::tools![shadowed::double])
        .prompts(framework::prompts![review])
        .resources(framework::resources![note])
        .service(Library);
    assert_eq!(shadowed::double(2), 4);
    assert_eq!(<Indexed as framework::Notification>::METHOD, "acme/indexed");
    framework::Context::detached().notify(&Indexed {});
}
