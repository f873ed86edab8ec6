//! Tools that change the server's lists, so that listeners have something to hear.

use mcp::{Context, Tool};

pub fn all() -> Vec<Tool> {
    mcp::tools![test_trigger_tool_change, test_trigger_prompt_change]
}

/// Add `passing_tool`, or remove it if it is there.
#[mcp::tool]
async fn test_trigger_tool_change(ctx: Context) -> mcp::Result<&'static str> {
    if ctx.server().remove_tool("passing_tool") {
        return Ok("Removed a tool.");
    }
    ctx.server().add_tools(mcp::tools![passing_tool])?;
    Ok("Added a tool.")
}

/// Add `passing_prompt`, or remove it if it is there.
#[mcp::tool]
async fn test_trigger_prompt_change(ctx: Context) -> mcp::Result<&'static str> {
    if ctx.server().remove_prompt("passing_prompt") {
        return Ok("Removed a prompt.");
    }
    ctx.server().add_prompts(mcp::prompts![passing_prompt])?;
    Ok("Added a prompt.")
}

/// A tool that comes and goes.
#[mcp::tool(read_only)]
async fn passing_tool() -> &'static str {
    "Here for now."
}

/// A prompt that comes and goes.
#[mcp::prompt]
async fn passing_prompt() -> &'static str {
    "Here for now."
}
