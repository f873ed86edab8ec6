//! The five tools, a plain `fn`, and as many more as bring the total to the argument.

mod tools;

use std::process::ExitCode;

/// Add two numbers, in a function that might block.
#[mcp::tool]
fn plain_add(a: i64, b: i64) -> String {
    (a + b).to_string()
}

fn main() -> mcp::Result<ExitCode> {
    let total: usize = std::env::args().nth(1).unwrap_or_default().parse()?;
    let mut server = tools::server().tools(mcp::tools![plain_add]);
    for copy in 6..total {
        server = server.prefixed(format!("copy{copy}"), |s| s.tools(mcp::tools![plain_add]));
    }
    Ok(server.run())
}
