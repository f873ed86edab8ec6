//! Makes a server's text safe for a terminal.
//!
//! A control character could move the cursor, retitle the window or write to the clipboard, and a
//! direction override could make a URL read as another. Each is shown as an escape instead.

use std::fmt::{Display, Write};

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so this also serves for JSON text, whose meaning it keeps.
fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !kept.contains(&character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Text that keeps its lines and tabs.
pub(super) fn block(text: impl Display) -> String {
    escape(&text.to_string().replace("\r\n", "\n"), &['\n', '\t'])
}

/// Text that stays on one line.
pub(super) fn line(text: impl Display) -> String {
    escape(&text.to_string(), &[])
}

/// Text whose further lines are indented, so that none can pass for a line of ours.
pub(super) fn hanging(text: impl Display, indent: usize) -> String {
    block(text).trim_end().replace('\n', &format!("\n{:indent$}", ""))
}
