//! The files in which hosts keep their servers.

mod config;
pub(crate) mod document;
mod entry;
mod fields;
mod variables;

pub use config::Config;
pub use entry::ServerEntry;
#[cfg(feature = "cli")]
pub(crate) use variables::Spelling;
