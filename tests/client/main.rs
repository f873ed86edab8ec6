//! Black-box tests of the client: against our server in memory, scripted servers and processes.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod cache;
mod changes;
mod decoding;
mod feedback;
mod fixtures;
mod handshake;
mod job_server;
mod jobs;
mod mock;
#[cfg(unix)]
mod process;
mod requests;
mod testing;
mod time;
mod warnings;
