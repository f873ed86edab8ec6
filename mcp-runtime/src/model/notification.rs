use serde::Serialize;
use serde_json::Value;

use crate::json::Object;

/// A custom notification. Its fields are the notification's `params`.
///
/// Derive it, so that a method which the protocol reserves fails to compile:
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize, mcp::Notification)]
/// #[notification(method = "acme/indexed")]
/// struct Indexed {
///     files: u64,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a notification",
    label = "this type names no method",
    note = "add `#[derive(mcp::Notification)]` and `#[notification(method = \"acme/event\")]` to it"
)]
pub trait Notification {
    /// The method that names it on the wire.
    const METHOD: &'static str;

    /// Only the derive, which has checked the method, can name this constant's type.
    #[doc(hidden)]
    const __DERIVED: Derived;
}

/// Shows that a notification's method went through the derive's checks.
#[derive(Debug)]
pub struct Derived;

/// A notification's `params`, which JSON-RPC wants as an object.
pub(crate) fn params_of(notification: &impl Serialize) -> Result<Object, String> {
    match super::to_value(notification)? {
        Value::Object(params) if params.get("_meta").is_none_or(Value::is_object) => Ok(params),
        Value::Null => Ok(Object::new()),
        _ => Err("it must serialize to a JSON object, and so must any `_meta` in it".into()),
    }
}
