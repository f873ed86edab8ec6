//! A server: what it offers, and how each message from a client is dealt with.

mod around;
mod audience;
mod builder;
mod connection;
mod diagnostics;
mod dispatch;
mod engine;
mod handle;
mod invoke;
mod listing;
mod registry;
#[cfg(feature = "elicit")]
mod sealing;
mod settings;
mod span;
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
