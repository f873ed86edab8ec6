//! The ways in which bytes reach a server, and the entry points that serve on them.

#[cfg(feature = "http")]
pub(crate) mod http;
mod io;
mod lines;
mod platform;
mod run;
mod stdio;
