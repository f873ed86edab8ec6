/// Both.
#[mcp::tool(task, job)]
fn both() {}

/// No such mode.
#[mcp::tool(job(always))]
fn unknown_mode() {}

/// No period.
#[mcp::tool(heartbeat = "0s")]
fn no_period() {}

/// Contradicts itself.
#[mcp::tool(job, show_warnings = false)]
fn silent() {}

/// No tool.
#[mcp::prompt(job)]
fn prompt() -> &'static str {
    "Hello"
}

fn main() {}
