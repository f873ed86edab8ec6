//! Where each host keeps its servers, and in what form.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::host_files::Spelling;

pub(super) struct Host {
    pub name: &'static str,
    /// The files that it reads for a user. The last is made if there is none.
    files: fn() -> Option<Vec<PathBuf>>,
    /// The member that holds the servers.
    pub table: &'static str,
    /// An entry's `type`, if it needs one.
    pub kind: Option<&'static str>,
    /// Whether `command` is a list that holds the arguments too.
    pub joins_arguments: bool,
    pub variables: &'static str,
    pub spelling: Spelling,
    /// The member that limits a call's time, and its unit.
    pub timeout: Option<(&'static str, Duration)>,
    pub takes_underscores: bool,
}

const IN_MILLISECONDS: Option<(&str, Duration)> = Some(("timeout", Duration::from_millis(1)));
const USUAL: Host = Host {
    name: "",
    files: || None,
    table: "mcpServers",
    kind: None,
    joins_arguments: false,
    variables: "env",
    spelling: Spelling::Braced,
    timeout: None,
    takes_underscores: true,
};

pub(super) static HOSTS: [Host; 7] = [
    Host {
        name: "claude-desktop",
        files: || Some(vec![applications()?.join("Claude/claude_desktop_config.json")]),
        spelling: Spelling::None,
        ..USUAL
    },
    Host {
        name: "claude-code",
        files: || Some(vec![folder("CLAUDE_CONFIG_DIR", "")?.join(".claude.json")]),
        kind: Some("stdio"),
        timeout: IN_MILLISECONDS,
        ..USUAL
    },
    Host {
        name: "cursor",
        files: || Some(vec![std::env::home_dir()?.join(".cursor/mcp.json")]),
        ..USUAL
    },
    Host {
        name: "vscode",
        files: || Some(vec![applications()?.join("Code/User/mcp.json")]),
        table: "servers",
        kind: Some("stdio"),
        ..USUAL
    },
    Host {
        name: "codex",
        files: || Some(vec![folder("CODEX_HOME", ".codex")?.join("config.toml")]),
        table: "mcp_servers",
        spelling: Spelling::None,
        timeout: Some(("tool_timeout_sec", Duration::from_secs(1))),
        ..USUAL
    },
    Host {
        name: "gemini",
        files: || Some(vec![folder("GEMINI_CLI_HOME", "")?.join(".gemini/settings.json")]),
        spelling: Spelling::BracedOrBare,
        timeout: IN_MILLISECONDS,
        takes_underscores: false,
        ..USUAL
    },
    Host {
        name: "opencode",
        files: || {
            let folder = folder("XDG_CONFIG_HOME", ".config")?.join("opencode");
            Some(vec![folder.join("opencode.jsonc"), folder.join("opencode.json")])
        },
        table: "mcp",
        kind: Some("local"),
        joins_arguments: true,
        variables: "environment",
        spelling: Spelling::Opencode,
        timeout: IN_MILLISECONDS,
        ..USUAL
    },
];

impl Host {
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        (self.files)().context("there is no home folder; name the settings with --file")
    }

    /// A server's own name, with only the characters that the host takes.
    pub fn name_for(&self, server: &str) -> String {
        let is_taken =
            |one: char| one.is_ascii_alphanumeric() || one == '_' && self.takes_underscores;
        server.trim().replace(|one| !is_taken(one), "-")
    }
}

/// The folder that a variable names, or else one in the home folder.
fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).filter(|path| !path.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(in_home)))
}

/// Where desktop applications keep their settings.
fn applications() -> Option<PathBuf> {
    match std::env::consts::OS {
        "windows" => folder("APPDATA", "AppData/Roaming"),
        "macos" => Some(std::env::home_dir()?.join("Library/Application Support")),
        _ => folder("XDG_CONFIG_HOME", ".config"),
    }
}
