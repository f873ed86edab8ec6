//! A server that keeps Markdown notes in one folder and touches nothing outside it:
//! `cargo run --example notes -- FOLDER [--http ADDR]`.
//!
//! `notebook` has the resources, prompts and custom notifications, as a service. `searches` adds
//! and removes tools while the server runs.

mod folder;
mod notebook;
mod searches;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use mcp::{CacheHint, Call, Level, Next, Outcome, Server};
use serde::Deserialize;
use serde_json::json;

use crate::folder::Folder;
use crate::notebook::Notebook;

/// A client sends this when it has changed a note's file itself.
#[derive(Deserialize, mcp::Notification)]
#[notification(method = "notes/edited")]
struct Edited {
    name: String,
}

/// Runs around every call. `RUST_LOG=audit=info` shows its trail on stderr.
async fn audit(call: Call, next: Next) -> mcp::Result<Outcome> {
    let (name, started) = (call.name().to_owned(), Instant::now());
    let outcome = next.run(call).await;
    let failed = outcome.as_ref().map_or(true, Outcome::is_error);
    tracing::info!(target: "audit", name, failed, elapsed = ?started.elapsed());
    outcome
}

fn server(path: &Path) -> mcp::Result<Server> {
    let folder = Folder::open(path)?;
    let notes = folder.names()?.len();
    let server = Server::new("notes", "1.0.0")
        .instructions("Keeps Markdown notes. Read notes://index to see which there are.")
        .service(Notebook::new(folder.clone()))
        .state(searches::Searches::new(folder))
        .prefixed("searches", |server| server.tools(mcp::tools![searches::pin, searches::unpin]))
        .prompts_cache(CacheHint::public(Duration::from_secs(3600)))
        .extension("com.example/notes", json!({}))
        // `folder` knows nothing of MCP, yet its events reach the client whose call raised them.
        .forward_tracing("notes::folder=info")
        .around(audit);

    let handle = server.handle();
    handle.log(Level::Info, &json!({ "event": "opened", "notes": notes }));
    Ok(server.on_notification(move |edited: Edited| {
        handle.resource_updated(notebook::uri_of(&edited.name));
    }))
}

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let Some(path) = args.next() else {
        eprintln!("usage: notes FOLDER [--http ADDR | SUBCOMMAND]");
        return ExitCode::from(2);
    };
    match server(path.as_ref()) {
        Ok(server) => server.run_cli_from(args),
        Err(error) => {
            eprintln!("Cannot keep notes in {}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
