//! Uses public servers with our client, through a host's file: `interop_public FOLDER FASTMCP_SCRIPT`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use mcp::{Answer, Change, Client, ClientBuilder, Config, Result, Revision, Root, Sampled};
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;

#[macro_use]
mod checks;

use checks::{PATIENCE, drain, report};

fn builder() -> ClientBuilder {
    // A slow start of the interpreter must not be taken for a legacy server's silence.
    Client::builder().probe_timeout(PATIENCE)
}

async fn everything(config: &Config) -> Result<()> {
    let (changed, mut changes) = unbounded_channel();
    let client = builder()
        .on_change(move |change| drop(changed.send(change)))
        .on_elicit(async |_| Ok(Answer::Declined))
        .on_sample(async |_| Ok(Sampled::new("mock", "a sampled answer")))
        .connect(config.server("everything")?)
        .await?;
    client.ping().await?;
    ensure_eq!(client.call("echo", json!({"message": "tide"})).await?.text(), "Echo: tide");
    let image = client.call("get-tiny-image", ()).await?;
    ensure!(
        image
            .content()
            .iter()
            .filter_map(|block| block.bytes())
            .any(|bytes| bytes.starts_with(b"\x89PNG"))
    );
    let (reported, mut reports) = unbounded_channel();
    let long = client.call("trigger-long-running-operation", json!({"duration": 1, "steps": 2}));
    long.on_progress(move |progress| _ = reported.send(progress.percent())).await?;
    ensure_eq!(drain(&mut reports), [Some(50.0), Some(100.0)]);
    let sampled = client.call("trigger-sampling-request", json!({"prompt": "tides"})).await?.text();
    ensure!(sampled.contains("a sampled answer"), "{sampled}");
    let asking = client.call("trigger-elicitation-request", ());
    let answered =
        asking.on_elicit(async |_| Ok(Answer::Accepted(json!({"name": "Skagen"})))).await?.text();
    ensure!(answered.contains("Skagen"), "{answered}");
    let resources = client.list_resources().await?;
    for resource in &resources {
        ensure!(!client.read(resource.uri()).await?.is_empty());
    }
    let uri = resources.first().context("no resource is listed")?.uri();
    client.subscribe(uri).await?;
    client.call("toggle-subscriber-updates", ()).await?;
    while changes.recv().await != Some(Change::Resource(uri.into())) {}
    ensure!(!client.prompt("simple-prompt", ()).await?.messages().is_empty());
    Ok(())
}

async fn required_task(config: &Config) -> Result<()> {
    let client =
        builder().revision(Revision::V2025_11_25).connect(config.server("everything")?).await?;
    let (reported, mut statuses) = unbounded_channel();
    let call = client.call("simulate-research-query", json!({"topic": "tides"}));
    let output = call.on_progress(move |progress| drop(reported.send(progress))).await?;
    ensure!(!output.is_error() && output.text().contains("tides"), "{output:?}");
    ensure!(drain(&mut statuses).len() > 1, "its statuses did not come as progress");
    Ok(())
}

async fn filesystem(config: &Config, folder: &Path) -> Result<()> {
    let root = Root::new(format!("file://{}", folder.display()));
    let client = builder().roots([root]).connect(config.server("files")?).await?;
    let path = folder.join("Ærø.txt");
    ensure!(!client.call("write_file", json!({"path": path, "content": "ebb"})).await?.is_error());
    ensure_eq!(std::fs::read_to_string(&path)?, "ebb");
    ensure_eq!(client.call("read_text_file", json!({"path": path})).await?.text(), "ebb");
    ensure!(
        client.call("read_text_file", json!({"path": folder.join("absent")})).await?.is_error()
    );
    Ok(())
}

async fn memory(config: &Config, folder: &Path) -> Result<()> {
    let client = builder().connect(config.server("memory")?).await?;
    let entities = json!([{"name": "Skagen", "entityType": "harbour", "observations": ["windy"]}]);
    client.call("create_entities", json!({"entities": entities})).await?;
    ensure_eq!(client.call("read_graph", ()).await?.structured::<Value>()?["entities"], entities);
    ensure!(folder.join("memory.jsonl").exists(), "the entry's `env` did not reach the server");
    Ok(())
}

async fn fastmcp(config: &Config, revision: Revision) -> Result<()> {
    let client = builder().revision(revision).connect(config.server("fast")?).await?;
    client.ping().await?;
    ensure_eq!(client.call("add", json!({"a": 2, "b": 40})).await?.structured::<u32>()?, 42);
    let (logs, mut seen) = unbounded_channel();
    let reports = logs.clone();
    let call = client
        .call("count", json!({"to": 2}))
        .on_log(move |log| drop(logs.send(log.data()["msg"].clone())));
    call.on_progress(move |progress| drop(reports.send(json!(progress.done())))).await?;
    ensure_eq!(json!(drain(&mut seen)), json!(["step 1", 1.0, "step 2", 2.0]));
    ensure!(client.call("fail", ()).await?.text().contains("the tide is out"));
    ensure_eq!(client.read("tides://monday").await?[0].as_text(), Some("High tide on monday"));
    let prompt = client.prompt("greet", json!({"name": "Skagen"})).await?;
    ensure_eq!(prompt.messages()[0].content().as_text(), Some("Ahoy, Skagen"));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let [_, folder, script] = &std::env::args().collect::<Vec<_>>()[..] else {
        mcp::bail!("usage: interop_public FOLDER FASTMCP_SCRIPT");
    };
    let (folder, servers) = (
        Path::new(folder),
        json!({
            "everything": {"command": "mcp-server-everything", "args": ["stdio"]},
            "files": {"command": "mcp-server-filesystem", "args": ["${workspaceFolder}"]},
            "memory": {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": "${workspaceFolder}/memory.jsonl"}},
            "fast": {"command": "python", "args": [script], "env": {"FASTMCP_CHECK_FOR_UPDATES": "off"}},
        }),
    );
    let folder = &folder.join("project");
    std::fs::create_dir(folder)?;
    std::fs::write(folder.join(".mcp.json"), json!({"mcpServers": servers}).to_string())?;
    let config = &Config::read(folder.join(".mcp.json"))?;
    let title = |name| format!("our client, {name}");
    let passes = [
        report(title("server-everything"), everything(config)).await,
        report(title("server-everything's tool that requires a task"), required_task(config)).await,
        report(title("server-filesystem"), filesystem(config, folder)).await,
        report(title("server-memory"), memory(config, folder)).await,
        report(title("FastMCP, legacy"), fastmcp(config, Revision::V2025_11_25)).await,
        report(title("FastMCP, modern"), fastmcp(config, Revision::V2026_07_28)).await,
    ];
    Ok(if passes.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
