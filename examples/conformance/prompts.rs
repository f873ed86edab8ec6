//! Prompts with each kind of content, and one that asks a question first.

use mcp::{Answer, Content, Context, Message, Prompt, ResourceContents};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::IMAGE;

pub fn all() -> Vec<Prompt> {
    mcp::prompts![
        test_simple_prompt,
        test_prompt_with_arguments,
        test_prompt_with_embedded_resource,
        test_prompt_with_image,
        test_input_required_result_prompt,
    ]
}

/// A prompt without arguments.
#[mcp::prompt]
async fn test_simple_prompt() -> &'static str {
    "This is a simple prompt for testing."
}

/// A prompt that quotes its arguments.
#[mcp::prompt]
async fn test_prompt_with_arguments(
    /// Any word.
    #[arg(complete = words)]
    arg1: &str,
    /// Another word.
    arg2: &str,
) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

fn words(typed: &str) -> Vec<String> {
    let words = ["paris", "park", "party", "testing"];
    words.into_iter().filter(|word| word.starts_with(typed)).map(String::from).collect()
}

/// A prompt that embeds a resource.
#[mcp::prompt]
async fn test_prompt_with_embedded_resource(
    /// The URI that the resource is given.
    #[arg(rename = "resourceUri")]
    uri: &str,
) -> Vec<Message> {
    let contents = ResourceContents::text(uri, "Embedded resource content for testing.");
    vec![
        Message::user(Content::resource(contents.with_mime_type("text/plain"))),
        Message::user("Please process the embedded resource above."),
    ]
}

/// A prompt that shows an image.
#[mcp::prompt]
async fn test_prompt_with_image() -> Vec<Message> {
    vec![
        Message::user(Content::image(IMAGE, "image/png")),
        Message::user("Please analyze the image above."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Background {
    context: String,
}

/// A prompt that asks the user for its context.
#[mcp::prompt]
async fn test_input_required_result_prompt(ctx: Context) -> mcp::Result<String> {
    Ok(match ctx.elicit("user_context", "What context should the prompt use?").await? {
        Answer::Accepted(Background { context }) => format!("Answer in this context: {context}"),
        _ => "Answer without context.".into(),
    })
}
