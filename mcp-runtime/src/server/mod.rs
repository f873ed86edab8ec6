//! A server: what it offers, and how each message from a client is dealt with.

mod around;
mod audience;
#[cfg(feature = "tasks")]
mod backend;
mod builder;
mod connection;
mod diagnostics;
mod dispatch;
mod engine;
mod handle;
mod invoke;
mod listing;
mod registry;
#[cfg(feature = "tasks")]
mod relay;
#[cfg(feature = "elicit")]
mod sealing;
mod settings;
mod span;
#[cfg(feature = "tasks")]
mod tasks;
mod watchdog;

pub use around::{Call, Next};
pub use builder::Server;
pub(crate) use connection::{Connection, Job};
pub(crate) use diagnostics::{flush_stderr, print_warnings};
pub(crate) use engine::Engine;
pub use handle::ServerHandle;
#[cfg(feature = "http")]
pub(crate) use settings::FOR_EVER;
pub(crate) use watchdog::Watchdog;
