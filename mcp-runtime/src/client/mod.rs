//! A client: it finds the server's revision, bounds time, cancels, follows changes and caches.

#[cfg(feature = "elicit")]
mod answers;
mod api;
mod builder;
mod cache;
mod feedback;
mod follow;
mod handshake;
mod inbox;
mod link;
mod request;
mod retry;
mod round;
#[cfg(feature = "tasks")]
mod tasks;
mod watch;

#[cfg(feature = "elicit")]
pub use answers::Elicitation;
pub use api::Client;
pub use builder::ClientBuilder;
pub use cache::Cache;
pub use feedback::{Change, Log, Operation, Progress};
pub(crate) use inbox::Inbox;
#[cfg(feature = "http-client")]
pub(crate) use link::{Credentials, Digest};
pub(crate) use link::{Link, LinkError, Outgoing};
pub use request::Request;
#[cfg(feature = "tasks")]
pub use tasks::Started;
