//! Progress when nobody knows the total.

use std::path::Path;

use mcp::Context;
use schemars::JsonSchema;
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use crate::files;

const FILES_PER_CHECKPOINT: usize = 100;
/// One minified file should not fill the model's context.
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Default, Serialize, JsonSchema)]
pub struct Findings {
    matches: Vec<Match>,
    /// Whether more lines match than `limit` allows.
    truncated: bool,
    /// Files that were searched.
    searched: usize,
    /// Files that could not be read as text.
    unreadable: usize,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    path: String,
    /// The first line is 1.
    line: usize,
    /// The start of the line.
    text: String,
}

/// Find the lines that contain a phrase, in a directory and all below it. Case is ignored.
#[mcp::tool(job, read_only, timeout = "5m")]
pub fn search(
    /// Directory to start from.
    directory: &Path,
    /// The phrase to find.
    #[arg(min_len = 1)]
    query: &str,
    /// Most matches to return.
    #[arg(default = 50, min = 1, max = 1000)]
    limit: usize,
    ctx: &Context,
) -> mcp::Result<Findings> {
    let query = fold(query);
    let mut found = Findings::default();

    for (seen, file) in files::under(directory, ctx)?.enumerate() {
        // A plain `fn` cannot be dropped from outside, so it asks.
        ctx.check_cancelled()?;
        if seen % FILES_PER_CHECKPOINT == 0 {
            let so_far = format!("{} matches in {seen} files", found.matches.len());
            ctx.report_progress_with(seen, None, so_far);
        }
        let text = match files::read_text(file.path()) {
            Ok(text) => text,
            Err(error) => {
                found.unreadable += 1;
                ctx.debug(error);
                continue;
            }
        };
        found.searched += 1;
        for (line, text) in (1..).zip(text.lines()) {
            if !fold(text).contains(&query) {
                continue;
            }
            if found.matches.len() == limit {
                return Ok(Findings { truncated: true, ..found });
            }
            let text = text.trim().chars().take(MAX_QUOTED_CHARS).collect();
            found.matches.push(Match { path: file.path().display().to_string(), line, text });
        }
    }
    Ok(found)
}

/// The form in which texts are compared. An accent can be stored in two ways, a space in several.
fn fold(text: &str) -> String {
    text.nfkc().flat_map(char::to_lowercase).collect()
}
