//! The files in which hosts keep their servers.

mod config;
mod document;
mod entry;
mod fields;
mod variables;

pub use config::Config;
pub use entry::ServerEntry;
