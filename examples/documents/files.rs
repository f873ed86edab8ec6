//! Finding files, and reading them as text.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use mcp::Context;
use walkdir::{DirEntry, WalkDir};

/// A document is held in memory whole.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

pub fn cannot_read(path: &Path, reason: impl Display) -> String {
    format!("Cannot read {}: {reason}", path.display())
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String, String> {
    let failed = |error| cannot_read(path, error);
    // Opening a pipe or a device could block for ever.
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(cannot_read(path, "it is not a regular file"));
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path).map_err(failed)?.take(MAX_DOCUMENT_BYTES + 1);
    file.read_to_end(&mut bytes).map_err(failed)?;
    if file.limit() == 0 {
        return Err(cannot_read(path, format!("it is over {} MiB", MAX_DOCUMENT_BYTES >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(cannot_read(path, "it is not UTF-8 text; if it is text, save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// The first `limit` files of a directory by name, and how many more it has.
pub fn first_in(directory: &Path, limit: usize) -> mcp::Result<(Vec<PathBuf>, usize)> {
    check_readable(directory)?;
    let entries = WalkDir::new(directory).min_depth(1).max_depth(1).sort_by_file_name();
    let mut paths = entries.into_iter().flatten().map(DirEntry::into_path).filter(|p| !p.is_dir());
    Ok((paths.by_ref().take(limit).collect(), paths.count()))
}

/// Every file under a directory, by name. Links are not followed, so the walk ends. A
/// subdirectory that cannot be read costs a warning.
pub fn under(directory: &Path, ctx: &Context) -> mcp::Result<impl Iterator<Item = DirEntry>> {
    check_readable(directory)?;
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter();
    Ok(entries.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then_some(entry),
        Err(error) => {
            ctx.warning(error);
            None
        }
    }))
}

/// A mistyped directory must fail, not look empty.
fn check_readable(directory: &Path) -> mcp::Result<()> {
    if let Err(error) = fs::read_dir(directory) {
        mcp::bail!(cannot_read(directory, error));
    }
    Ok(())
}
