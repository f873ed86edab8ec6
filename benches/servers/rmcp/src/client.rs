//! Calls a server on stdio: `client SERVER`.

#[path = "../../calling.rs"]
mod calling;

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::TokioChildProcess;
use tokio::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = TokioChildProcess::new(Command::new(std::env::args().nth(1).unwrap_or_default()))?;
    let modern =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = std::sync::Arc::new(().serve_with_lifecycle(server, modern).await?);
    calling::obey(move |a| {
        let (client, arguments) = (client.clone(), rmcp::object!({ "a": a, "b": 7 }));
        async move {
            let result =
                client.call_tool(CallToolRequestParams::new("add").with_arguments(arguments)).await;
            result.expect("a result").content[0].as_text().expect("a text").text.clone()
        }
    })
    .await;
    Ok(())
}
