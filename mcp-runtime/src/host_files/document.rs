//! A host's file as text, and as a tree of values.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

/// Claude Code keeps its history in the same file.
const LARGEST_FILE: u64 = 64 << 20;

/// UTF-8, or what a byte order mark says.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let size = File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
    ensure!((size as u64) < LARGEST_FILE, "it is larger than {LARGEST_FILE} bytes");
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged && !text.contains('\0'), "it is not UTF-8 text; save it as that");
    Ok(text.into())
}

pub(crate) fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// An error gives the place and not the line, which may hold a key.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Value> {
    if !is_toml(path) {
        return Ok(jsonc_parser::parse_to_serde_value(text, &Default::default())?);
    }
    match toml_edit::de::from_str(text) {
        Ok(tree) => Ok(tree),
        Err(error) => {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            bail!("{} on line {}", error.message().trim(), before.matches('\n').count() + 1)
        }
    }
}
