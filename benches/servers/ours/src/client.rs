//! Calls a server on stdio: `client SERVER`.

#[path = "../../calling.rs"]
mod calling;

use std::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> mcp::Result<()> {
    let server = Command::new(std::env::args().nth(1).unwrap_or_default());
    let client = mcp::Client::builder().connect_stdio(server).await?;
    calling::obey(move |a| {
        let call = client.call("add", serde_json::json!({ "a": a, "b": 7 }));
        async { call.await.expect("a result").text() }
    })
    .await;
    Ok(())
}
