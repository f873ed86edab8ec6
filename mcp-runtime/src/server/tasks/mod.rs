//! Calls that outlive their request.
//!
//! The record in the backend is the truth. Any replica reads, answers and cancels a task by
//! compare-and-swap on it, and the replica that runs the handler follows it: see `driver`.

mod driver;
mod extension;
mod jobs;
mod listen;
mod record;
mod relay;
mod requests;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod watch;

pub(super) use extension::start;
