//! The tool that the model calls, its chart, and the tool that the chart calls.

use std::cmp::Reverse;
use std::path::PathBuf;

use mcp::Context;
use schemars::JsonSchema;
use serde::Serialize;
use walkdir::WalkDir;

const PAGE_SIZE: usize = 8;

pub struct Folder(pub PathBuf);

#[derive(Serialize, JsonSchema)]
struct Page {
    files: Vec<File>,
    /// How many files there are in all.
    count: usize,
}

#[derive(Serialize, JsonSchema)]
struct File {
    path: String,
    bytes: u64,
}

#[mcp::service]
impl Folder {
    /// A bar chart of the largest files.
    #[mcp::app("ui://chart/largest-files", border)]
    fn chart() -> &'static str {
        concat!(
            include_str!("chart.html"),
            "<script type=\"module\">",
            include_str!("chart.js"),
            "</script>"
        )
    }

    /// List the largest files in the folder.
    #[mcp::tool(read_only, title = "Largest files", app = Self::chart)]
    fn largest_files(&self, ctx: Context) -> mcp::Result<Page> {
        self.more_files(0, ctx)
    }

    /// List further files, for the chart.
    #[mcp::tool(read_only, app_only)]
    fn more_files(&self, skip: usize, ctx: Context) -> mcp::Result<Page> {
        let mut files = Vec::new();
        for entry in WalkDir::new(&self.0).sort_by_file_name() {
            ctx.check_cancelled()?;
            let entry = entry?;
            if entry.file_type().is_file() {
                let path = entry.path().strip_prefix(&self.0)?.display().to_string();
                files.push(File { path, bytes: entry.metadata()?.len() });
            }
        }
        files.sort_by_key(|file| Reverse(file.bytes));
        let count = files.len();
        Ok(Page { files: files.into_iter().skip(skip).take(PAGE_SIZE).collect(), count })
    }
}
