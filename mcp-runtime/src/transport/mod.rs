//! The ways in which bytes reach a server, and the entry points that serve on them.

mod io;
mod lines;
mod platform;
mod run;
mod stdio;
