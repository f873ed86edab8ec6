//! What is done to the text of a settings file, in either of its formats.

use anyhow::Result;
use serde_json::Value;

/// Sets a member, by its path from the root, and makes the tables on the way. `null` removes it.
pub(super) struct Edit {
    pub path: Vec<String>,
    pub value: Value,
}

/// Makes one edit, and keeps the rest of the text as it is.
pub(super) type Editor = fn(&str, &Edit) -> Result<String>;
