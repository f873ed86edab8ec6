//! The wire form of MCP Apps.

use serde_json::Value;

use super::RequestMeta;

pub(crate) const EXTENSION: &str = "io.modelcontextprotocol/ui";
pub(crate) const MIME_TYPE: &str = "text/html;profile=mcp-app";
/// The member of `_meta` that hosts read, on a tool and on its app.
pub(crate) const META_KEY: &str = "ui";
/// Repeats the app's URI in a tool's `_meta`, for hosts from before the extension was final.
pub(crate) const OLD_URI_KEY: &str = "ui/resourceUri";

/// Whether the client shows apps. `None` if it has had no way to say.
pub(crate) fn is_declared(meta: &RequestMeta) -> Option<bool> {
    let settings = meta.peer.capabilities.get("extensions").and_then(|all| all.get(EXTENSION));
    let is_ours = |kind: &str| kind.replace(' ', "").eq_ignore_ascii_case(MIME_TYPE);
    let takes_html = |settings: &Value| match settings["mimeTypes"].as_array() {
        Some(kinds) => kinds.iter().filter_map(Value::as_str).any(is_ours),
        None => settings.is_object(),
    };
    meta.peer.is_known.then(|| settings.is_some_and(takes_html))
}
