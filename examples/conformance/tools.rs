//! Tools that ask the client nothing: each kind of content, errors, logs, progress and schemas.

use std::time::Duration;

use mcp::{Content, Context, ResourceContents, Tool};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::IMAGE;

/// Long enough that a client receives the messages of one call separately.
const PAUSE: Duration = Duration::from_millis(50);

pub fn all() -> Vec<Tool> {
    let mut tools = mcp::tools![
        test_simple_text,
        test_image_content,
        test_audio_content,
        test_embedded_resource,
        test_multiple_content_types,
        test_error_handling,
        test_tool_with_logging,
        test_logging_tool,
        test_tool_with_progress,
        test_reconnection,
        test_header_argument,
    ];
    tools.push(json_schema_2020_12_tool());
    tools
}

/// Return text.
#[mcp::tool(read_only)]
async fn test_simple_text() -> &'static str {
    "This is a simple text response for testing."
}

/// Return an image.
#[mcp::tool(read_only)]
async fn test_image_content() -> Content {
    Content::image(IMAGE, "image/png")
}

/// Return a sound.
#[mcp::tool(read_only)]
async fn test_audio_content() -> Content {
    Content::audio(include_bytes!("silence.wav"), "audio/wav")
}

/// Return an embedded resource.
#[mcp::tool(read_only)]
async fn test_embedded_resource() -> Content {
    let contents =
        ResourceContents::text("test://embedded-resource", "This is an embedded resource content.");
    Content::resource(contents.with_mime_type("text/plain"))
}

/// Return text, an image and an embedded resource.
#[mcp::tool(read_only)]
async fn test_multiple_content_types() -> Vec<Content> {
    let data = json!({ "test": "data", "value": 123 });
    let contents = ResourceContents::text("test://mixed-content-resource", data.to_string());
    vec![
        Content::text("Multiple content types test:"),
        Content::image(IMAGE, "image/png"),
        Content::resource(contents.with_mime_type("application/json")),
    ]
}

/// Fail.
#[mcp::tool(read_only)]
async fn test_error_handling() -> mcp::Result<()> {
    mcp::bail!("This tool intentionally returns an error for testing")
}

/// Log three times while running.
#[mcp::tool(read_only)]
async fn test_tool_with_logging(ctx: Context) -> &'static str {
    ctx.info("Tool execution started").await;
    sleep(PAUSE).await;
    ctx.info("Tool processing data").await;
    sleep(PAUSE).await;
    ctx.info("Tool execution completed").await;
    "Logged three times."
}

/// Log an error, which a request without a log level must not receive.
#[mcp::tool(read_only)]
async fn test_logging_tool(ctx: Context) -> &'static str {
    ctx.error("Only for clients that asked for logs").await;
    "Logged once."
}

/// Report progress three times while running.
#[mcp::tool(read_only)]
async fn test_tool_with_progress(ctx: Context) -> &'static str {
    ctx.report_progress(0, 100).await;
    for done in [50, 100] {
        sleep(PAUSE).await;
        ctx.report_progress(done, 100).await;
    }
    "Reported three times."
}

/// Answer after a pause.
// The suite lets a server close this call's stream and have the client resume it. The runtime has
// no resumable streams, and answers a quiet call as JSON, which the suite also allows.
#[mcp::tool(read_only)]
async fn test_reconnection() -> &'static str {
    sleep(PAUSE).await;
    "Answered on the first connection."
}

/// Repeat an argument that HTTP clients also send as a header.
#[mcp::tool(read_only)]
async fn test_header_argument(
    /// Where the call should be routed.
    #[arg(header = "Region")]
    region: &str,
) -> String {
    format!("Region: {region}")
}

/// Its schema uses keywords that the macro never emits, so it is given as JSON.
fn json_schema_2020_12_tool() -> Tool {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": { "street": { "type": "string" }, "city": { "type": "string" } },
            },
        },
        "properties": {
            "name": { "type": "string" },
            "address": { "$ref": "#/$defs/address" },
            "contactMethod": { "type": "string", "enum": ["phone", "email"] },
            "phone": { "type": "string" },
            "email": { "type": "string" },
        },
        "allOf": [{ "anyOf": [{ "required": ["phone"] }, { "required": ["email"] }] }],
        "if": {
            "properties": { "contactMethod": { "const": "phone" } },
            "required": ["contactMethod"],
        },
        "then": { "required": ["phone"] },
        "else": { "required": ["email"] },
        "additionalProperties": false,
    });
    let repeat = |contact: Value, _| async move { Ok(contact.to_string()) };
    Tool::new("json_schema_2020_12_tool", "Repeat a contact.", schema, repeat).read_only(true)
}
