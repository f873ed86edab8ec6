//! Drives a server on another SDK with our client, and prints "ok NAME" or "FAILED NAME" for each
//! check: `interop_driver ERA stdio|http|sse PROGRAM SCRIPT`
//!
//! ERA is `modern` or `legacy-only` for what the probe must find, or `legacy` to skip the probe.

use std::process::{ExitCode, Stdio};

use anyhow::{Context, ensure};
use mcp::{Answer, Change, Client, ErrorKind, Result, Revision};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

#[macro_use]
mod checks;

use checks::{PATIENCE, drain, report};

async fn handshake(client: &Client, revision: Revision) -> Result<()> {
    ensure_eq!(client.revision(), revision);
    ensure_eq!(client.server_info().context("the server has no name")?.name(), "tides");
    Ok(())
}

async fn tools(client: &Client) -> Result<()> {
    let tools = client.list_tools().await?;
    let add = tools.iter().find(|tool| tool.name() == "add").context("`add` is not listed")?;
    ensure_eq!(add.input_schema()["required"], json!(["a", "b"]));
    let output = client.call("add", json!({"a": 2, "b": 40})).await?;
    ensure_eq!(output.structured::<Value>()?, json!({"sum": 42}));
    Ok(())
}

async fn failures(client: &Client) -> Result<()> {
    let output = client.call("fail", json!({})).await?;
    ensure!(output.is_error() && output.text().contains("the tide is out"), "{output:?}");
    let error = client.read("tides://never").await.err().context("a missing resource was read")?;
    ensure!(matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidParams), "{error:?}");
    Ok(())
}

async fn mirrored_arguments(client: &Client) -> Result<()> {
    for region in ["north", " Ærø\n"] {
        ensure_eq!(client.call("locate", json!({"region": region})).await?.text(), region);
    }
    Ok(())
}

async fn progress_and_logs(client: &Client) -> Result<()> {
    let (logs, mut seen) = unbounded_channel();
    let reports = logs.clone();
    let call = client.call("count", json!({"to": 2}));
    let call = call.on_log(move |log| drop(logs.send(log.to_string())));
    let call = call.on_progress(move |p| drop(reports.send(format!("{:?}", p.percent()))));
    ensure_eq!(call.await?.text(), "counted");
    ensure_eq!(drain(&mut seen), ["step 1", "Some(50.0)", "step 2", "Some(100.0)"]);
    Ok(())
}

async fn cancellation(client: &Client) -> Result<()> {
    let (started, mut has_started) = unbounded_channel();
    let call = client.call("hang", json!({})).on_progress(move |p| drop(started.send(p)));
    tokio::select! {
        outcome = call => mcp::bail!("the call ended by itself: {outcome:?}"),
        _ = has_started.recv() => {}
    }
    ensure_eq!(client.call("await_cancellation", json!({})).await?.text(), "cancelled");
    Ok(())
}

async fn questions(client: &Client) -> Result<()> {
    ensure_eq!(client.call("ask", json!({})).await?.text(), "bound for Skagen");
    Ok(())
}

async fn resources_and_prompts(client: &Client) -> Result<()> {
    let resources = client.list_resources().await?;
    let contents = client.read(resources.first().context("no resource is listed")?.uri()).await?;
    ensure_eq!(contents.first().and_then(|first| first.as_text()), Some("High tide at noon"));
    ensure_eq!(client.list_prompts().await?.first().map(|prompt| prompt.name()), Some("greet"));
    let prompt = client.prompt("greet", json!({"name": "Ada"})).await?;
    let first = prompt.messages().first().context("the prompt is empty")?;
    ensure_eq!(first.content().as_text(), Some("Ahoy, Ada"));
    Ok(())
}

async fn changes(client: &Client, changes: &mut UnboundedReceiver<Change>) -> Result<()> {
    ensure_eq!(drain(changes), []);
    ensure_eq!(client.call("announce", json!({})).await?.text(), "announced");
    ensure_eq!(changes.recv().await, Some(Change::Tools));
    Ok(())
}

async fn start_listening(mut command: Command) -> Result<(Child, String)> {
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let stdout = BufReader::new(server.stdout.take().context("the server has no stdout")?);
    let line = stdout.lines().next_line().await?.unwrap_or_default();
    let url = line.strip_prefix("Listening on ").context("the server did not print its address")?;
    Ok((server, url.into()))
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [era, transport, program, script] = &arguments[..] else {
        mcp::bail!("usage: interop_driver ERA stdio|http|sse PROGRAM SCRIPT");
    };
    let (changed, mut seen_changes) = unbounded_channel();
    let builder = Client::builder()
        // A slow start of the interpreter must not be taken for a legacy server's silence.
        .probe_timeout(PATIENCE)
        .on_change(move |change| drop(changed.send(change)))
        .on_elicit(|question| async move {
            ensure_eq!(question.message(), "Which harbour?");
            Ok(Answer::Accepted(json!({"name": "Skagen"})))
        });
    let (builder, revision) = match era.as_str() {
        "modern" => (builder, Revision::V2026_07_28),
        "legacy-only" => (builder, Revision::V2025_11_25),
        "legacy" => (builder.revision(Revision::V2025_11_25), Revision::V2025_11_25),
        _ => mcp::bail!("no era is called {era}"),
    };
    let mut command = Command::new(program);
    command.args([script, transport]);
    let (_server, client) = if transport == "stdio" {
        (None, builder.connect_stdio(command).await?)
    } else {
        let (server, url) = start_listening(command).await?;
        (Some(server), builder.connect_http(url).await?)
    };

    let title = |name| format!("our client, {script} {era} {transport}: {name}");
    let passes = [
        report(title("handshake"), handshake(&client, revision)).await,
        report(title("mirrored arguments"), mirrored_arguments(&client)).await,
        report(title("tools"), tools(&client)).await,
        report(title("failures"), failures(&client)).await,
        report(title("progress and logs"), progress_and_logs(&client)).await,
        report(title("cancellation"), cancellation(&client)).await,
        report(title("questions"), questions(&client)).await,
        report(title("resources and prompts"), resources_and_prompts(&client)).await,
        report(title("changes"), changes(&client, &mut seen_changes)).await,
    ];
    client.close().await;
    Ok(if passes.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
