//! Tools that run as tasks, and one that does not.

use std::time::Duration;

use mcp::{Answer, Context, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::sleep;

pub fn all() -> Vec<Tool> {
    mcp::tools![
        greet,
        slow_compute,
        failing_job,
        protocol_error_job,
        confirm_delete,
        multi_input,
        test_tool_with_task,
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Person {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirmation {
    confirm: bool,
}

async fn ask_name(ctx: &Context, key: &str) -> Result<String, mcp::Error> {
    Ok(match ctx.elicit::<Person>(key, "What is your name?").await? {
        Answer::Accepted(person) => person.name,
        _ => "stranger".into(),
    })
}

async fn confirm(ctx: &Context, message: String) -> Result<bool, mcp::Error> {
    let answer = ctx.elicit::<Confirmation>("confirm", message).await?;
    Ok(matches!(answer, Answer::Accepted(Confirmation { confirm: true })))
}

/// Greet someone at once.
#[mcp::tool(read_only)]
async fn greet(name: &str) -> String {
    format!("Hello, {name}!")
}

/// Take a number of seconds.
#[mcp::tool(task, read_only)]
async fn slow_compute(
    #[arg(max = 3600)] seconds: u64,
    label: Option<&str>,
    ctx: Context,
) -> String {
    for _ in ctx.track(0..seconds) {
        sleep(Duration::from_secs(1)).await;
    }
    format!("{} took {seconds} s", label.unwrap_or("The computation"))
}

/// Fail after a second, as a tool does.
#[mcp::tool(task(required))]
async fn failing_job() -> mcp::Result<()> {
    sleep(Duration::from_secs(1)).await;
    mcp::bail!("this job always fails")
}

/// Panic.
#[mcp::tool(task)]
async fn protocol_error_job() {
    panic!("this job always panics");
}

/// Ask whether a file may be deleted. Nothing is deleted.
#[mcp::tool(task)]
async fn confirm_delete(filename: &str, ctx: Context) -> mcp::Result<String> {
    let may = confirm(&ctx, format!("Delete {filename}?")).await?;
    Ok(format!("{filename} {} be deleted", if may { "may" } else { "must not" }))
}

/// Ask two questions together.
#[mcp::tool(task)]
async fn multi_input(ctx: Context) -> mcp::Result<String> {
    let (name, agrees) = tokio::try_join!(ask_name(&ctx, "name"), confirm(&ctx, "Go on?".into()))?;
    Ok(format!("{name} said {}", if agrees { "yes" } else { "no" }))
}

/// Ask for a name, and then greet it in a task.
#[mcp::tool(task(deferred))]
async fn test_tool_with_task(ctx: Context) -> mcp::Result<String> {
    let name = ask_name(&ctx, "user_name").await?;
    ctx.start_task().await?;
    Ok(format!("Hello, {name}!"))
}
