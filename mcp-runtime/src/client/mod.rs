//! A client: it finds the server's revision, bounds time, cancels, follows changes and caches.

// Each group of modules imports only from itself and the groups above it.
pub(crate) mod backoff;
mod cache;
mod callbacks;
mod config;
mod feedback;
mod known_server;
mod pending;
pub(crate) mod standstill;
mod tracker;
#[allow(dead_code, reason = "only HTTP uses it all")]
pub(crate) mod transport;

// What comes from the server.
mod inbox;
mod input_requests;
mod listen_stream;
mod notifications;
mod sender;
mod server_requests;
mod subscriptions;

// What the client asks of it.
mod fetch;
mod handshake;
mod listen;
mod lists;
mod outage;
mod renewal;
mod requester;
#[cfg(feature = "otel")]
mod telemetry;

// What a program holds.
#[cfg(feature = "elicit")]
mod answers;
mod api;
mod builder;
mod handle;
mod invocation;
mod job_following;
mod legacy_tasks;
#[cfg(feature = "gateway")]
pub(crate) mod relay;
mod request;
#[cfg(feature = "tasks")]
mod task_polling;
#[cfg(feature = "tasks")]
mod tasks;

#[cfg(feature = "gateway")]
pub(crate) use answers::Answering;
#[cfg(feature = "elicit")]
pub use answers::Elicitation;
pub use builder::ClientBuilder;
pub use cache::Cache;
pub(crate) use config::ClientConfig;
pub use feedback::{Change, Log, Operation, Progress};
pub use handle::Client;
pub use request::Request;
#[cfg(feature = "tasks")]
pub use tasks::Started;
