//! The server that the official conformance suite expects, written with the public API alone:
//! `cargo run --example conformance -- --http 127.0.0.1:8000`.
//!
//! The suite dictates the names of the handlers and of their arguments.
//! `tests/interop/run conformance` runs it against this server.

mod changes;
mod forms;
mod prompts;
mod questions;
mod resources;
mod tasks;
mod tools;

use std::process::ExitCode;

/// One red pixel.
const IMAGE: &[u8] = include_bytes!("pixel.png");

fn main() -> ExitCode {
    mcp::Server::new("conformance", "1.0.0")
        .tools(tools::all())
        .tools(changes::all())
        .tools(forms::all())
        .tools(questions::all())
        .tools(tasks::all())
        .prompts(prompts::all())
        .resources(resources::all())
        .run_cli()
}
