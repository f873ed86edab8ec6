//! Everything that goes to stdout: results, as text or as JSON.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde_json::Value;

use super::text;
use crate::error::Error;
use crate::model::{Content, ResourceContents, ToolOutput};

pub(super) fn print_bytes(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Prints whole lines, safe for a terminal, which is where a pipe often ends too.
pub(super) fn print(text: impl Display) -> io::Result<()> {
    let mut safe = text::block(text);
    if !safe.is_empty() && !safe.ends_with('\n') {
        safe.push('\n');
    }
    print_bytes(safe.as_bytes())
}

/// Indented for a person, and on one line for a program.
pub(super) fn print_json(value: &Value) -> io::Result<()> {
    if io::stdout().is_terminal() { print(format_args!("{value:#}")) } else { print(value) }
}

fn structured(output: &ToolOutput) -> Option<Value> {
    crate::json::parse(output.structured.as_deref()?).ok()
}

pub(super) fn print_tool_output(output: &ToolOutput) -> io::Result<()> {
    let is_only_json = |structured: &Value| match output.content() {
        [] => true,
        // The text of a pipe stays as it came, with its own order of keys.
        [_] if io::stdout().is_terminal() => {
            crate::json::parse(&output.text()).is_ok_and(|text| text == *structured)
        }
        _ => false,
    };
    match structured(output).filter(is_only_json) {
        Some(structured) => print_json(&structured),
        None => output.content().iter().try_for_each(|block| print(describe(block))),
    }
}

/// A block's text, or what it is if it has none.
pub(super) fn describe(block: &Content) -> String {
    let embedded = || block.get("resource")?["text"].as_str();
    match block.as_text().or_else(embedded) {
        Some(text) => text.into(),
        None => {
            let is_binary = block
                .get("data")
                .or_else(|| block.get("resource")?.get("blob"))
                .is_some_and(Value::is_string);
            placeholder(
                block.kind(),
                [block.uri(), block.mime_type()],
                is_binary.then(|| block.try_bytes()),
            )
        }
    }
}

pub(super) fn describe_contents(contents: &ResourceContents) -> String {
    match contents.as_text() {
        Some(text) => text.into(),
        None => placeholder(
            "binary",
            [Some(contents.uri()), contents.mime_type()],
            Some(contents.try_bytes()),
        ),
    }
}

fn placeholder(
    kind: &str,
    facts: [Option<&str>; 2],
    bytes: Option<Result<Vec<u8>, Error>>,
) -> String {
    let size = bytes.map(|bytes| {
        bytes.map_or_else(|error| error.to_string(), |bytes| format!("{} bytes", bytes.len()))
    });
    let facts: Vec<_> =
        [Some(kind)].into_iter().chain(facts).chain([size.as_deref()]).flatten().collect();
    format!("[{}]", facts.join(", "))
}
