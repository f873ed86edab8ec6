//! The examples, each run as a process and driven over its standard streams.

mod documents;
mod notes;
#[path = "../support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;

use mcp::Revision;
use serde_json::Value;
use support::Peer;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// Each example's executable. `cargo test --test examples` alone would leave them stale.
static EXECUTABLES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let build = std::process::Command::new(env!("CARGO"))
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(["--example=documents", "--example=notes"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let executable = |message: Value| {
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    messages.map(Result::unwrap).filter_map(executable).collect()
});

/// Starts an example and greets it, asking for logs from `info` up.
async fn start(example: &str, args: &[&Path], revision: Revision) -> (Peer, Child) {
    let mut child = Command::new(&EXECUTABLES[example])
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut peer = Peer::over(child.stdout.take().unwrap(), child.stdin.take().unwrap(), revision);
    peer.greet().await;
    peer.set_log_level("info").await;
    (peer, child)
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

/// A text as Windows editors save it under the name "Unicode".
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
