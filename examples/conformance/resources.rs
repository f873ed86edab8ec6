//! Text and binary resources, and a template.

use mcp::Resource;
use serde_json::{Value, json};

use crate::IMAGE;

pub fn all() -> Vec<Resource> {
    mcp::resources![static_text, static_binary, watched, data]
}

/// Some text.
#[mcp::resource("test://static-text", mime = "text/plain", ttl = "5m", public)]
async fn static_text() -> &'static str {
    "This is the content of the static text resource."
}

/// An image.
#[mcp::resource("test://static-binary", mime = "image/png")]
async fn static_binary() -> &'static [u8] {
    IMAGE
}

/// Text to subscribe to.
#[mcp::resource("test://watched-resource", mime = "text/plain")]
async fn watched() -> &'static str {
    "Nothing has changed."
}

/// The data of one id.
#[mcp::resource("test://template/{id}/data", mime = "application/json")]
async fn data(id: &str) -> Value {
    json!({ "id": id, "templateTest": true, "data": format!("Data for ID: {id}") })
}
