//! Aliases, namesakes, raw identifiers and `cfg`, with every warning denied.
#![deny(
    warnings,
    missing_docs,
    missing_debug_implementations,
    unreachable_pub,
    unused_qualifications
)]
#![forbid(unsafe_code)]

use std::path::Path;

type Ctx = mcp::Context;
type Greeting = mcp::State<String>;
type Limit = Option<u32>;
type Fallible<T> = Result<T, std::io::Error>;

/// An argument, whatever its name suggests.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Context {
    topic: String,
}

/// Takes everything through an alias.
#[mcp::tool]
async fn aliased(ctx: Ctx, greeting: Greeting, limit: Limit, context: Context) -> Fallible<String> {
    ctx.info("called");
    Ok(format!("{} {limit:?} {}", *greeting, context.topic))
}

/// Is named by keywords.
#[mcp::tool]
fn r#move(r#type: &str, r#in: &Path, mut r#ref: Vec<u8>, r#as: Option<&str>) -> String {
    r#ref.push(0);
    format!("{} {} {:?} {:?}", r#type, r#in.display(), r#ref, r#as)
}

/// Does not exist.
#[mcp::tool]
#[cfg(any())]
fn absent(value: NoSuchType) {}

/// Has a parameter that is configured away.
#[mcp::tool]
#[cfg(all())]
fn present(#[cfg(any())] gone: NoSuchType, #[cfg(all())] kept: &[u32]) -> usize {
    kept.len()
}

mod files {
    /// Is imported under another name.
    #[mcp::tool]
    pub(crate) fn read() {}
}
use files::read as read_file;

struct Library;

#[mcp::service]
impl Library {
    /// Does not exist.
    #[cfg(any())]
    #[mcp::tool]
    fn absent(&self, value: NoSuchType) {}

    /// Is named by a keyword.
    #[mcp::tool]
    fn r#loop(&self) {}
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    assert_eq!(present(&[1, 2]), 2);

    let server = mcp::Server::new("spellings", "1.0.0")
        .state(String::from("hello"))
        .tools(mcp::tools![aliased, r#move, present, read_file])
        .service(Library);
    let (mut client, transport) = tokio::io::duplex(1 << 16);
    let (reader, writer) = tokio::io::split(transport);
    tokio::spawn(server.serve_io(reader, writer));
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }}});
    client.write_all(format!("{request}\n").as_bytes()).await.unwrap();
    let line = BufReader::new(client).lines().next_line().await.unwrap().unwrap();
    let response: Value = serde_json::from_str(&line).unwrap();

    let mut signatures = Vec::new();
    for tool in response["result"]["tools"].as_array().unwrap() {
        let properties = tool["inputSchema"]["properties"].as_object().unwrap();
        let mut arguments: Vec<_> = properties.keys().map(String::as_str).collect();
        arguments.sort();
        signatures.push(format!("{}({})", tool["name"].as_str().unwrap(), arguments.join(", ")));
    }
    signatures.sort();
    let expected =
        ["aliased(context, limit)", "loop()", "move(as, in, ref, type)", "present(kept)", "read()"];
    assert_eq!(signatures, expected);
}
