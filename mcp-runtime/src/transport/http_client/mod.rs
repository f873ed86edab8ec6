//! The client's side of Streamable HTTP, in every revision that has it.

mod authorization;
mod builder;
mod endpoint;
mod error_response;
mod events;
mod settings;
mod transport;

pub use settings::TokenRequest;
