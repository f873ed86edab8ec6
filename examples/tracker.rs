//! A client that runs several calls at once and keeps track of them all. It starts the `documents`
//! server, and looks for duplicates in each directory:
//!
//! ```sh
//! cargo build --example documents
//! cargo run --example tracker -- target/debug/examples/documents docs target ~/.cargo
//! ```
//!
//! `Client::operations` gives the state of every running call, so no callback has to share any.

use std::process::{Command, ExitCode};
use std::time::Duration;

use mcp::{Client, Level, Operation};
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;

#[derive(Deserialize)]
struct Duplicates {
    found: usize,
}

async fn count_groups(client: &Client, directory: &str) -> mcp::Result<usize> {
    let output = client
        .call("find_duplicates", json!({ "directory": directory }))
        .idle_timeout(Duration::from_secs(120))
        .await?;
    Ok(output.structured::<Duplicates>()?.found)
}

fn status(operation: &Operation) -> String {
    let progress = operation.progress();
    let percent = progress.and_then(|progress| progress.percent()).unwrap_or(0.0);
    let message = progress.and_then(|progress| progress.message()).unwrap_or("Starting");
    format!("#{} {percent:>3.0}% {message:<9}", operation.id())
}

#[tokio::main]
async fn main() -> mcp::Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let Some(server) = arguments.next().filter(|_| arguments.len() > 0) else {
        mcp::bail!("usage: tracker SERVER DIRECTORY...");
    };
    let client = Client::builder()
        .log_level(Level::Warning)
        .on_log(|log| eprintln!("{}: {log}", log.level()))
        .connect_stdio(Command::new(server))
        .await?;

    let mut calls = JoinSet::new();
    for directory in arguments {
        let client = client.clone();
        calls.spawn(async move { (count_groups(&client, &directory).await, directory) });
    }

    let (mut ticks, mut code) =
        (tokio::time::interval(Duration::from_millis(250)), ExitCode::SUCCESS);
    while !calls.is_empty() {
        tokio::select! {
            Some(finished) = calls.join_next() => match finished? {
                (Ok(groups), directory) => println!("{directory}: {groups} groups of duplicates"),
                (Err(error), directory) => {
                    println!("{directory}: {error}");
                    code = ExitCode::FAILURE;
                }
            },
            _ = ticks.tick() => {
                let running: Vec<_> = client.operations().iter().map(status).collect();
                if !running.is_empty() {
                    eprintln!("{}", running.join(" | "));
                }
            }
        }
    }
    client.close().await;
    Ok(code)
}
