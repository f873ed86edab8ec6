//! Tools that ask the user, the model or the client, alone, together and in turn.
//!
//! None of them knows the revision, or sees the state that travels between rounds.

use mcp::{Answer, Context, ErrorKind, Message, Sampling, Tool};
use schemars::JsonSchema;
use serde::Deserialize;

pub fn all() -> Vec<Tool> {
    mcp::tools![
        test_sampling,
        test_missing_capability,
        test_streaming_elicitation,
        test_input_required_result_elicitation,
        test_input_required_result_sampling,
        test_input_required_result_list_roots,
        test_input_required_result_request_state,
        test_input_required_result_tampered_state,
        test_input_required_result_multiple_inputs,
        test_input_required_result_multi_round,
        test_input_required_result_capabilities,
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Person {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Favorite {
    color: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirmation {
    ok: bool,
}

async fn ask_name(ctx: &Context, key: &str) -> Result<String, mcp::Error> {
    Ok(match ctx.elicit(key, "What is your name?").await? {
        Answer::Accepted(Person { name }) => name,
        _ => "stranger".into(),
    })
}

async fn ask_to_confirm(ctx: &Context) -> Result<bool, mcp::Error> {
    let answer = ctx.elicit("confirm", "Please confirm").await?;
    Ok(matches!(answer, Answer::Accepted(Confirmation { ok: true })))
}

async fn ask_model(ctx: &Context, key: &str, prompt: &str) -> Result<String, mcp::Error> {
    Ok(ctx.sample(key, Sampling::new([Message::user(prompt)], 100)).await?.text())
}

async fn ask_roots(ctx: &Context) -> Result<String, mcp::Error> {
    let roots = ctx.roots("client_roots").await?;
    Ok(roots.iter().map(mcp::Root::uri).collect::<Vec<_>>().join(", "))
}

/// Put a prompt to the client's model.
#[mcp::tool(read_only)]
async fn test_sampling(
    /// What to ask.
    prompt: &str,
    ctx: Context,
) -> mcp::Result<String> {
    Ok(format!("LLM response: {}", ask_model(&ctx, "response", prompt).await?))
}

/// Ask the model, and so fail for a client that has none.
#[mcp::tool(read_only)]
async fn test_missing_capability(ctx: Context) -> mcp::Result<String> {
    Ok(ask_model(&ctx, "greeting", "Generate a greeting").await?)
}

/// Log and report progress, then ask the user.
#[mcp::tool(read_only)]
async fn test_streaming_elicitation(ctx: Context) -> mcp::Result<String> {
    ctx.info("About to ask").await;
    ctx.report_progress(1, 2).await;
    Ok(format!("Hello, {}!", ask_name(&ctx, "user_name").await?))
}

/// Greet the user by name.
#[mcp::tool(read_only)]
async fn test_input_required_result_elicitation(ctx: Context) -> mcp::Result<String> {
    Ok(format!("Hello, {}!", ask_name(&ctx, "user_name").await?))
}

/// Ask the model for a capital.
#[mcp::tool(read_only)]
async fn test_input_required_result_sampling(ctx: Context) -> mcp::Result<String> {
    Ok(ask_model(&ctx, "capital_question", "What is the capital of France?").await?)
}

/// List the client's roots.
#[mcp::tool(read_only)]
async fn test_input_required_result_list_roots(ctx: Context) -> mcp::Result<String> {
    Ok(format!("Roots: {}", ask_roots(&ctx).await?))
}

/// Ask for a confirmation, and tell which request began the call.
#[mcp::tool(read_only)]
async fn test_input_required_result_request_state(ctx: Context) -> mcp::Result<String> {
    let first: String = ctx.remember("first", async { ctx.request_id().to_string() }).await?;
    let confirmed = ask_to_confirm(&ctx).await?;
    Ok(format!("state-ok: begun by request {first}, confirmed: {confirmed}"))
}

/// Ask for a confirmation. A retry with altered state never gets this far.
#[mcp::tool(read_only)]
async fn test_input_required_result_tampered_state(ctx: Context) -> mcp::Result<String> {
    Ok(format!("Confirmed: {}", ask_to_confirm(&ctx).await?))
}

/// Ask the user, the model and the client in one round.
#[mcp::tool(read_only)]
async fn test_input_required_result_multiple_inputs(ctx: Context) -> mcp::Result<String> {
    let (name, greeting, roots) = tokio::try_join!(
        ask_name(&ctx, "user_name"),
        ask_model(&ctx, "greeting", "Generate a greeting"),
        ask_roots(&ctx),
    )?;
    Ok(format!("{greeting} {name} works in {roots}."))
}

/// Ask two questions, the second after the first is answered.
#[mcp::tool(read_only)]
async fn test_input_required_result_multi_round(ctx: Context) -> mcp::Result<String> {
    let name = ask_name(&ctx, "step1").await?;
    Ok(match ctx.elicit("step2", format!("What is your favorite color, {name}?")).await? {
        Answer::Accepted(Favorite { color }) => format!("{name} likes {color}."),
        _ => format!("{name} would not say."),
    })
}

/// Ask the user for a name, or the model if the client cannot show forms.
#[mcp::tool(read_only)]
async fn test_input_required_result_capabilities(ctx: Context) -> mcp::Result<String> {
    let name = match ask_name(&ctx, "user_name").await {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            ask_model(&ctx, "invented_name", "Invent a name").await?
        }
        answered => answered?,
    };
    Ok(format!("Hello, {name}!"))
}
