//! Builds the programs that a test runs. `cargo test --test NAME` alone would leave them stale.

use std::collections::HashMap;
use std::process::Command;

use serde_json::Value;

/// Builds targets such as `--example=notes`, and gives the path of each by its name.
pub fn build(targets: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> HashMap<String, String> {
    let build = Command::new(env!("CARGO"))
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(targets)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let executable = |message: Value| {
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    messages.map(Result::unwrap).filter_map(executable).collect()
}
