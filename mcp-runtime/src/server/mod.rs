//! A server: what it offers, and how each message from a client is dealt with.

mod around;
#[cfg(feature = "tasks")]
mod backend;
mod builder;
mod config;
mod connection;
mod diagnostics;
mod dispatch;
mod executor;
mod handle;
mod invoke;
mod listing;
mod modules;
mod registry;
#[cfg(feature = "tasks")]
mod relay;
mod running;
#[cfg(feature = "elicit")]
mod sealing;
mod span;
mod subscriptions;
#[cfg(feature = "tasks")]
mod tasks;
mod watchdog;

pub use around::{Call, Next};
pub use builder::Server;
#[cfg(feature = "http")]
pub(crate) use config::FOR_EVER;
pub(crate) use connection::{Connection, Execution};
pub(crate) use diagnostics::{flush_stderr, print_warnings, queue_for_stderr};
pub use handle::ServerHandle;
pub(crate) use running::RunningServer;
pub(crate) use watchdog::Watchdog;
