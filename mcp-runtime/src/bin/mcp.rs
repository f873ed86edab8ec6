//! Lists, calls and checks any MCP server, given its command or its URL.

fn main() -> std::process::ExitCode {
    mcp::__run_binary()
}
