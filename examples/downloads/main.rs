//! A server that downloads a batch of files into one directory, with progress by the byte:
//! `cargo run --example downloads -- call download directory=DIRECTORY urls=URL urls=URL`.
//!
//! It fetches whatever its machine can reach. Limit the hosts before offering it to strangers.

mod transfer;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use mcp::{Context, State};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Default, Serialize, JsonSchema)]
struct Report {
    /// The files that were saved.
    saved: Vec<Saved>,
    /// The URLs that gave no file.
    failed: Vec<Failed>,
}

#[derive(Serialize, JsonSchema)]
struct Saved {
    path: String,
    bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Failed {
    url: String,
    reason: String,
}

/// Download files, each named after the end of its URL. An existing file is never replaced.
#[mcp::tool(destructive = false, open_world, timeout = "1h")]
async fn download(
    /// The http or https URLs.
    #[arg(min_len = 1, max_len = 100)]
    urls: Vec<String>,
    /// An existing directory to save them in.
    directory: &Path,
    /// Most bytes in one file.
    #[arg(default = 1 << 30)]
    max_bytes: u64,
    web: State<reqwest::Client>,
    ctx: Context,
) -> mcp::Result<Report> {
    if !directory.is_dir() {
        mcp::bail!("{} is no directory", directory.display());
    }
    let (count, mut report) = (urls.len() as f64, Report::default());
    for (index, url) in urls.into_iter().enumerate() {
        // Sizes are unknown until each response starts, so every file gets an equal part of the bar.
        let (start, end) = (index as f64 * 100.0 / count, (index + 1) as f64 * 100.0 / count);
        let part = ctx.phase(format!("File {} of {count}", index + 1), start..end);
        match transfer::fetch(&web, &url, directory, max_bytes, &part).await {
            Ok((path, bytes)) => {
                let path = path.display().to_string();
                ctx.info(format!("Saved {bytes} bytes to {path}")).await;
                report.saved.push(Saved { path, bytes });
            }
            // One bad URL does not cost the rest of the batch.
            Err(error) => {
                ctx.warning(format!("Skipped {url}: {error:#}")).await;
                report.failed.push(Failed { url, reason: format!("{error:#}") });
            }
        }
        part.report_progress(1, 1).await;
    }
    if report.saved.is_empty() {
        let reasons: Vec<_> =
            report.failed.iter().map(|f| format!("{}: {}", f.url, f.reason)).collect();
        mcp::bail!("Nothing was downloaded.\n{}", reasons.join("\n"));
    }
    Ok(report)
}

fn main() -> mcp::Result<ExitCode> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let patience = Duration::from_secs(30);
    let web =
        reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    Ok(mcp::Server::new("downloads", "1.0.0").state(web).tools(mcp::tools![download]).run_cli())
}
