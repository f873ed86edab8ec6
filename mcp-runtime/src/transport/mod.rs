//! The ways in which bytes reach a server, and the entry points that serve on them.

#[cfg(feature = "client")]
mod child;
#[cfg(feature = "http")]
pub(crate) mod http;
mod io;
mod lines;
#[cfg(feature = "client")]
mod pipe;
mod platform;
mod run;
mod stdio;
#[cfg(any(feature = "auth", feature = "http-client"))]
mod web;
