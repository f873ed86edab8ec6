//! Pinned searches. Each is a tool of its own, built while the server runs and gone when it ends.

use std::collections::BTreeSet;

use mcp::{Context, State, Tool};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::folder::Folder;

/// Every tool takes room in the model's context.
const MAX_PINNED: usize = 20;

pub struct Searches {
    folder: Folder,
    pinned: Mutex<BTreeSet<String>>,
}

impl Searches {
    pub fn new(folder: Folder) -> Self {
        Self { folder, pinned: Mutex::default() }
    }
}

fn tool_name(label: &str) -> String {
    format!("pinned_{label}")
}

fn search_tool(label: &str, query: String, folder: Folder) -> Tool {
    let description = format!("List the notes that contain {query:?}.");
    let schema = json!({ "type": "object", "properties": {} });
    Tool::new(tool_name(label), description, schema, move |_: Value, _: Context| {
        let (folder, query) = (folder.clone(), query.clone());
        async move {
            let names = tokio::task::spawn_blocking(move || folder.search(&query)).await??;
            Ok(names.join("\n"))
        }
    })
    .read_only(true)
}

/// Pin a search, which adds the tool `pinned_LABEL`.
#[mcp::tool(destructive = false)]
pub async fn pin(
    /// A short label for the search.
    #[arg(pattern = "^[a-z0-9_]{1,40}$")]
    label: &str,
    /// The phrase to find.
    #[arg(min_len = 1, max_len = 200)]
    query: String,
    searches: State<Searches>,
    ctx: Context,
) -> mcp::Result<String> {
    let mut pinned = searches.pinned.lock().await;
    if pinned.contains(label) {
        mcp::bail!("A search is already pinned as {label}; unpin it or choose another label");
    }
    if pinned.len() == MAX_PINNED {
        mcp::bail!("{MAX_PINNED} searches are pinned already; unpin one first");
    }
    ctx.server().add_tools([search_tool(label, query, searches.folder.clone())])?;
    pinned.insert(label.to_owned());
    Ok(format!("Added the tool {}", tool_name(label)))
}

/// Unpin a search, which removes its tool.
#[mcp::tool(destructive = false)]
pub async fn unpin(
    /// The label that it was pinned with.
    label: &str,
    searches: State<Searches>,
    ctx: Context,
) -> mcp::Result<String> {
    let mut pinned = searches.pinned.lock().await;
    if !pinned.remove(label) {
        mcp::bail!("No search is pinned as {label}");
    }
    ctx.server().remove_tool(&tool_name(label));
    Ok(format!("Removed the tool {}", tool_name(label)))
}
