//! The client's side of Streamable HTTP, and of the HTTP+SSE transport before it.

mod authorization;
mod builder;
mod endpoint;
mod error_response;
mod events;
#[cfg(feature = "oauth")]
pub(crate) mod oauth;
mod settings;
mod sse;
mod transport;

pub use settings::TokenRequest;
