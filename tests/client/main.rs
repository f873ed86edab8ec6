//! Black-box tests of the client: against our server in memory, scripted servers and processes.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod cache;
mod changes;
mod decoding;
mod feedback;
mod fixtures;
mod habits;
mod handshake;
mod host_files;
mod job_server;
mod jobs;
mod leftovers;
mod methods;
mod mock;
#[cfg(unix)]
mod process;
mod requests;
mod subscriptions;
mod testing;
mod time;
mod warnings;
