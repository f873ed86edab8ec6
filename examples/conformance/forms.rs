//! Tools that show the user one form, and repeat the answer.

use mcp::{Answer, Context, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub fn all() -> Vec<Tool> {
    mcp::tools![test_elicitation, test_elicitation_sep1034_defaults, test_elicitation_sep1330_enums]
}

fn describe(answer: Answer<impl Serialize>) -> String {
    match answer {
        Answer::Accepted(content) => format!("action=accept, content={}", json!(content)),
        Answer::Declined => "action=decline".into(),
        _ => "action=cancel".into(),
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Account {
    /// The name to sign in with.
    username: String,
    /// Where mail should go.
    email: String,
}

/// Ask for a user name and an email address.
#[mcp::tool(read_only)]
async fn test_elicitation(
    /// What to tell the user.
    message: &str,
    ctx: Context,
) -> mcp::Result<String> {
    let answer = ctx.elicit::<Account>("account", message).await?;
    Ok(format!("User response: {}", describe(answer)))
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Profile {
    name: String,
    age: u32,
    score: f64,
    status: Status,
    verified: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Active,
    Inactive,
    Pending,
}

impl Default for Profile {
    fn default() -> Self {
        let name = "John Doe".into();
        Self { name, age: 30, score: 95.5, status: Status::Active, verified: true }
    }
}

/// Show a form that has a default for each type of field.
#[mcp::tool(read_only)]
async fn test_elicitation_sep1034_defaults(ctx: Context) -> mcp::Result<String> {
    let answer = ctx.elicit::<Profile>("profile", "Check your profile.").await?;
    Ok(format!("Elicitation completed: {}", describe(answer)))
}

/// Show a form that has each kind of choice.
#[mcp::tool(read_only)]
async fn test_elicitation_sep1330_enums(ctx: Context) -> mcp::Result<String> {
    let untitled = json!({ "type": "string", "enum": ["option1", "option2", "option3"] });
    let titled = json!([
        { "const": "value1", "title": "First" },
        { "const": "value2", "title": "Second" },
        { "const": "value3", "title": "Third" },
    ]);
    // No Rust type gives the deprecated `enumNames`, so this form is written as JSON.
    let form = json!({
        "type": "object",
        "properties": {
            "untitledSingle": untitled,
            "titledSingle": { "type": "string", "oneOf": titled },
            "legacyEnum": {
                "type": "string",
                "enum": ["opt1", "opt2", "opt3"],
                "enumNames": ["One", "Two", "Three"],
            },
            "untitledMulti": { "type": "array", "items": untitled },
            "titledMulti": { "type": "array", "items": { "anyOf": titled } },
        },
    });
    let answer = ctx.elicit_schema("choices", "Make your choices.", form).await?;
    Ok(format!("Elicitation completed: {}", describe(answer)))
}
