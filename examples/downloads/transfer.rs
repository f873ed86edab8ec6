//! Downloads one file.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use mcp::Context;
use reqwest::Url;
use tokio::io::AsyncWriteExt;

/// Returns where the file is, and its size.
pub async fn fetch(
    web: &reqwest::Client,
    url: &str,
    directory: &Path,
    max_bytes: u64,
    ctx: &Context,
) -> mcp::Result<(PathBuf, u64)> {
    let url = Url::parse(url)?;
    let name = file_name(&url).context("it does not end in a file name")?;
    let path = directory.join(&name);
    anyhow::ensure!(!path.exists(), "{} exists already", path.display());

    let response = web.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(reqwest::Error::without_url)?;
    let total = response.content_length();

    // Cancellation drops this future, and with it the temporary file, so no half file is left.
    let (file, partial) = tempfile::NamedTempFile::new_in(directory)?.into_parts();
    let (mut file, mut bytes) = (tokio::fs::File::from_std(file), 0);
    while let Some(chunk) = response.chunk().await? {
        bytes += chunk.len() as u64;
        anyhow::ensure!(
            bytes.max(total.unwrap_or(0)) <= max_bytes,
            "it has over {max_bytes} bytes"
        );
        file.write_all(&chunk).await?;
        ctx.report_progress_with(bytes, total, format_args!("{name}: {} KiB", bytes >> 10));
    }
    file.flush().await?;
    partial.persist_noclobber(&path)?;
    Ok((path, bytes))
}

/// The URL's last segment, unless that would be hidden or lead out of the directory.
fn file_name(url: &Url) -> Option<String> {
    let last = url.path_segments()?.next_back()?;
    let name = percent_encoding::percent_decode_str(last).decode_utf8().ok()?;
    let is_odd = |character: char| character.is_control() || "/\\:".contains(character);
    (!name.is_empty() && !name.starts_with('.') && !name.contains(is_odd)).then(|| name.into())
}
