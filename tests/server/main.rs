//! Black-box tests of a stdio server: what a client sees on the wire, and nothing else.

#[path = "../support/executables.rs"]
mod executables;
#[path = "../support/mod.rs"]
mod support;

mod arguments;
mod cancellation;
mod enforcement;
mod fixtures;
mod framing;
mod injection;
mod limits;
mod logs;
mod process;
mod progress;
mod returns;
mod revisions;
mod schemas;
mod shutdown;
mod tour;
#[rustfmt::skip]
mod whole_server;
