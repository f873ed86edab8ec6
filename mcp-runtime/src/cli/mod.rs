//! The command line that `Server::run_cli` and the `mcp` binary share.

mod args;
mod arguments;
mod bundle;
mod commands;
mod dev;
mod entry;
mod exit_status;
mod grammar;
mod install;
mod listing;
mod login;
mod options;
mod output;
mod portability;
mod questions;
mod remote;
mod screen;
mod serve;
mod serving;
mod session;
mod sources;
mod text;
mod warnings;

pub use args::Cli;
pub use entry::run_binary;
