//! JSON that a gateway only passes on. It stays text, and so keeps its digits and its order.
//!
//! It travels as a value with one member, whose key no peer can send.

use serde_json::Value;

use super::{RAW_VALUE_KEY, object_of, parse};

pub(super) fn wrap(text: &str) -> Value {
    object_of([(RAW_VALUE_KEY, text.into())]).into()
}

pub(crate) fn text_of(value: &Value) -> Option<&str> {
    value.get(RAW_VALUE_KEY)?.as_str()
}

/// Makes it an ordinary value, unless it is one.
pub(crate) fn read(value: &mut Value) -> serde_json::Result<()> {
    if let Some(text) = text_of(value) {
        *value = parse(text)?;
    }
    Ok(())
}
