//! Finds the servers in a host's file, whichever host that is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::document;
use super::entry::ServerEntry;
use super::fields::Fields;
use super::variables::{Spelling, Variables};
use crate::error::{Error, ErrorKind, describe};
use crate::json;

/// Where each host keeps its servers. VS Code has the second place in `mcp.json`, and the fourth in
/// `settings.json`.
const TABLES: [&str; 5] = ["/mcpServers", "/servers", "/mcp_servers", "/mcp/servers", "/mcp"];

/// The servers in a settings file of Claude Desktop, Claude Code, Cursor, VS Code, Codex, Gemini CLI
/// or opencode.
///
/// ```no_run
/// # async fn example() -> mcp::Result<()> {
/// let config = mcp::Config::read(".mcp.json")?;
/// for (name, entry) in config.servers() {
///     let client = mcp::Client::builder().connect(entry).await?;
///     println!("{name} has {} tools", client.list_tools().await?.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    path: PathBuf,
    /// `None` for one that is disabled.
    entries: BTreeMap<String, Option<Result<ServerEntry, Error>>>,
}

impl Config {
    /// Reads a file, and fills in its variables from this process's environment.
    ///
    /// # Errors
    /// If the file cannot be read or parsed, or is no host's. A broken entry is only one of the
    /// [`problems`](Self::problems).
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let entries = read_entries(path).map_err(|error| {
            Error::setup(format!("{}: {}", path.display(), describe(error.as_ref())))
        })?;
        Ok(Self { path: path.into(), entries })
    }

    /// Those that are neither disabled nor broken, in the order of their names.
    pub fn servers(&self) -> impl Iterator<Item = (&str, &ServerEntry)> {
        self.entries
            .iter()
            .filter_map(|(name, entry)| Some((&**name, entry.as_ref()?.as_ref().ok()?)))
    }

    /// Why each broken entry is left out, such as for a variable that is not set.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.entries
            .iter()
            .filter_map(|(name, entry)| Some((&**name, entry.as_ref()?.as_ref().err()?)))
    }

    /// One server.
    ///
    /// # Errors
    /// If it is not there, disabled or broken.
    pub fn server(&self, name: &str) -> Result<&ServerEntry, Error> {
        let path = self.path.display();
        match self.entries.get(name) {
            Some(Some(entry)) => entry.as_ref().map_err(Error::clone),
            Some(None) => Err(Error::setup(format!("{path}: the server {name:?} is disabled"))),
            None => {
                let names: Vec<_> = self.entries.keys().collect();
                Err(Error::local(
                    ErrorKind::NotFound,
                    format!("{path} has no server {name:?}; it has {names:?}"),
                ))
            }
        }
    }
}

fn read_entries(path: &Path) -> Result<BTreeMap<String, Option<Result<ServerEntry, Error>>>> {
    let tree = document::parse(path, &document::read_text(path)?)?;
    let whole_path = std::path::absolute(path)?;
    let workspace =
        workspace_of(&whole_path).map_or_else(std::env::current_dir, |folder| Ok(folder.into()))?;
    // Claude Code keeps a project's own servers in the user's file.
    let project = &tree["projects"][&*workspace.to_string_lossy()];
    let table =
        TABLES.into_iter().find_map(|place| Some((place, tree.pointer(place)?.as_object()?)));
    let own = project["mcpServers"].as_object();
    let servers = table
        .map(|(_, servers)| servers)
        .or(own)
        .context("it has no `mcpServers`, `servers`, `mcp_servers` or `mcp`")?;
    let spelling = match (
        table.map(|(place, _)| place),
        whole_path.file_name().unwrap_or_default().to_str(),
    ) {
        (Some("/mcp_servers"), _) | (_, Some("claude_desktop_config.json")) => Spelling::None,
        (Some("/mcp"), _) => Spelling::Opencode,
        (Some("/mcpServers"), Some("settings.json")) => Spelling::BracedOrBare,
        _ => Spelling::Braced,
    };
    let variables = Variables { spelling, workspace, folder: whole_path.with_file_name("") };
    let is_listed =
        |list: &Value, name: &str| json::items(Some(list)).iter().any(|item| item == name);
    let read = |(name, entry): (&String, &Value)| {
        let is_disabled = entry["disabled"] == true
            || entry["enabled"] == false
            || is_listed(&project["disabledMcpServers"], name)
            || is_listed(&tree["mcp"]["excluded"], name)
            || tree["mcp"]["allowed"].is_array() && !is_listed(&tree["mcp"]["allowed"], name);
        let broken = |error: anyhow::Error| {
            Error::setup(format!(
                "{}: the server {name:?}: {}",
                path.display(),
                describe(error.as_ref())
            ))
        };
        let read = || ServerEntry::read(&Fields { entry, variables: &variables }).map_err(broken);
        (name.clone(), (!is_disabled).then(read))
    };
    Ok(servers.iter().chain(own.into_iter().flatten()).map(read).collect())
}

/// The project that a file belongs to, unless it is the user's own.
fn workspace_of(path: &Path) -> Option<&Path> {
    let (name, folder) = (path.file_name()?.to_str()?, path.parent()?);
    let project = match (folder.file_name().and_then(|name| name.to_str()), name) {
        (Some(".vscode" | ".cursor" | ".gemini" | ".codex" | ".opencode"), _) => folder.parent()?,
        (_, ".mcp.json") => folder,
        (_, "opencode.json" | "opencode.jsonc") if !folder.ends_with(".config/opencode") => folder,
        _ => return None,
    };
    Some(project).filter(|project| std::env::home_dir().as_deref() != Some(project))
}
