//! A server for the text files on this computer, with a tool for each way of giving feedback.
//!
//! | tool | feedback |
//! |---|---|
//! | `process_documents` | progress towards a known total; info, warning and error logs |
//! | `search` | progress with no total, at checkpoints |
//! | `find_duplicates` | phases |
//! | `count_words` | none, because it is quick |
//! | `save_document` | a write that cancellation cannot cut short |
//!
//! It serves stdio, or HTTP with `--http ADDR`. `call TOOL key=value` tries a tool at the terminal.
//!
//! It reads whatever its user may read. The `notes` example shows how to stay inside one folder.

mod duplicates;
mod files;
mod searching;

use std::path::Path;
use std::process::ExitCode;

use mcp::Context;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::io::AsyncWriteExt;

#[derive(Default, Serialize, JsonSchema)]
struct Report {
    /// Documents that were read.
    processed: usize,
    /// Files with no text in them.
    skipped: usize,
    /// Files that could not be read as text.
    unreadable: usize,
    /// Files left out because of `limit`.
    left_out: usize,
    /// Words in the documents that were read.
    words: usize,
}

/// Count the documents in a directory, and the words in them. Subdirectories are not entered.
#[mcp::tool(job, read_only, timeout = "5m")]
async fn process_documents(
    /// Directory that holds the documents.
    directory: &Path,
    /// Most files to read.
    #[arg(default = 100, min = 1, max = 1000)]
    limit: usize,
    ctx: Context,
) -> mcp::Result<Report> {
    let directory = directory.to_owned();
    let (paths, left_out) =
        tokio::task::spawn_blocking(move || files::first_in(&directory, limit)).await??;
    let mut report = Report { left_out, ..Report::default() };

    for path in ctx.track(paths) {
        let name = path.file_name().unwrap_or_default().display().to_string();
        match tokio::task::spawn_blocking(move || count_words(&path)).await? {
            Ok(0) => {
                report.skipped += 1;
                ctx.warning(format!("Skipped {name}: it is empty")).await;
            }
            Ok(words) => {
                report.processed += 1;
                report.words += words;
                ctx.info(format!("Processed {name}")).await;
            }
            Err(error) => {
                report.unreadable += 1;
                ctx.error(error).await;
            }
        }
    }
    Ok(report)
}

/// Count the words in one document.
#[mcp::tool(read_only)]
fn count_words(
    /// The document.
    path: &Path,
) -> Result<usize, String> {
    Ok(files::read_text(path)?.split_whitespace().count())
}

/// Save text as a new document. An existing file is never replaced.
#[mcp::tool(destructive = false)]
async fn save_document(
    /// Where to save it.
    path: &Path,
    /// What it says.
    text: &str,
    ctx: Context,
) -> Result<String, String> {
    // Unshielded, a cancellation between these steps would leave half a document behind.
    let write = async {
        let mut file = tokio::fs::File::create_new(path).await?;
        file.write_all(text.as_bytes()).await?;
        file.flush().await?;
        file.sync_all().await
    };
    match ctx.shield(write).await {
        Ok(()) => Ok(format!("Saved {} bytes to {}", text.len(), path.display())),
        Err(error) => Err(format!("Cannot save {}: {error}", path.display())),
    }
}

fn main() -> ExitCode {
    let server = mcp::Server::new("documents", "1.0.0")
        .instructions("Reads, searches and saves text files. Give absolute paths.")
        .tools(mcp::tools![
            process_documents,
            searching::search,
            duplicates::find_duplicates,
            count_words,
            save_document,
        ]);
    server.run_cli()
}
