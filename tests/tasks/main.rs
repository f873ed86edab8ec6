//! Black-box tests of tasks. They run in memory on a paused clock, or in real time against the
//! Redis that `MCP_REDIS_URL` names.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/http.rs"]
mod web;

mod callers;
mod client;
mod ending;
mod fixtures;
mod harness;
mod listening;
mod questions;
mod starting;
