//! Progress in phases: each step counts in its own units and fills its own part of the bar.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use mcp::Context;
use schemars::JsonSchema;
use serde::Serialize;

use crate::files;

/// Every path is held in memory until the end.
const MAX_FILES: usize = 200_000;
/// Files of one size that differ mostly do so early. The last phase settles the rest.
const HASHED_BYTES: u64 = 64 << 10;

#[derive(Serialize, JsonSchema)]
pub struct Duplicates {
    /// How many groups there are.
    found: usize,
    /// Each group lists files with the same bytes. The largest files come first.
    groups: Vec<Vec<String>>,
}

/// Find files with the same content, in a directory and all below it. Empty files are ignored.
#[mcp::tool(job, read_only, timeout = "10m")]
pub fn find_duplicates(
    /// Directory to start from.
    directory: &Path,
    /// Most groups to return.
    #[arg(default = 10, min = 1, max = 1000)]
    limit: usize,
    ctx: &Context,
) -> mcp::Result<Duplicates> {
    let same_size = scan(directory, &ctx.phase("Scanning", 0..20))?;
    let same_hash = hash(same_size, &ctx.phase("Hashing", 20..60))?;
    let groups = compare(same_hash, &ctx.phase("Comparing", 60..100))?;
    let names = |group: &Vec<PathBuf>| group.iter().map(|p| p.display().to_string()).collect();
    Ok(Duplicates { found: groups.len(), groups: groups.iter().take(limit).map(names).collect() })
}

/// The files that share their size with another, each with that size.
fn scan(directory: &Path, ctx: &Context) -> mcp::Result<Vec<(u64, PathBuf)>> {
    let mut by_size = BTreeMap::<u64, Vec<PathBuf>>::new();
    for (seen, file) in files::under(directory, ctx)?.enumerate() {
        ctx.check_cancelled()?;
        if seen == MAX_FILES {
            mcp::bail!("There are more than {MAX_FILES} files; choose a smaller directory");
        }
        match file.metadata().map(|metadata| metadata.len()) {
            Ok(0) => {}
            Ok(size) => by_size.entry(size).or_default().push(file.into_path()),
            Err(error) => _ = ctx.warning(error),
        }
    }
    ctx.report_progress(1, 1);
    let shared = by_size.into_iter().filter(|(_, paths)| paths.len() > 1);
    Ok(shared.flat_map(|(size, paths)| paths.into_iter().map(move |path| (size, path))).collect())
}

/// The groups of files that have one size and start alike, the largest first.
fn hash(candidates: Vec<(u64, PathBuf)>, ctx: &Context) -> mcp::Result<Vec<Vec<PathBuf>>> {
    let mut by_hash = BTreeMap::<_, Vec<PathBuf>>::new();
    for (size, path) in ctx.track(candidates) {
        ctx.check_cancelled()?;
        let mut start = Vec::new();
        match File::open(&path).and_then(|file| file.take(HASHED_BYTES).read_to_end(&mut start)) {
            Ok(_) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(&start);
                by_hash.entry((size, hasher.finish())).or_default().push(path);
            }
            Err(error) => _ = ctx.warning(files::cannot_read(&path, error)),
        }
    }
    Ok(by_hash.into_values().rev().filter(|paths| paths.len() > 1).collect())
}

/// The groups of files that are equal byte for byte.
fn compare(candidates: Vec<Vec<PathBuf>>, ctx: &Context) -> mcp::Result<Vec<Vec<PathBuf>>> {
    if candidates.is_empty() {
        ctx.report_progress(1, 1);
    }
    let mut groups = Vec::new();
    for mut rest in ctx.track(candidates) {
        while let Some(first) = rest.first().cloned() {
            let (equal, different): (Vec<_>, Vec<_>) = rest.into_iter().partition(|path| {
                *path == first
                    || same_bytes(&first, path, ctx).unwrap_or_else(|error| {
                        ctx.warning(files::cannot_read(path, error));
                        false
                    })
            });
            ctx.check_cancelled()?;
            if equal.len() > 1 {
                groups.push(equal);
            }
            rest = different;
        }
    }
    Ok(groups)
}

/// Gives up, with `false`, once the call is cancelled.
fn same_bytes(left: &Path, right: &Path, ctx: &Context) -> std::io::Result<bool> {
    let mut left = BufReader::new(File::open(left)?);
    let mut right = BufReader::new(File::open(right)?);
    while !ctx.is_cancelled() {
        let (a, b) = (left.fill_buf()?, right.fill_buf()?);
        let length = a.len().min(b.len());
        if length == 0 || a[..length] != b[..length] {
            return Ok(a.is_empty() && b.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
    Ok(false)
}
