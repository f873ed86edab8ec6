//! The client's side of Streamable HTTP, in every revision that has it.

mod endpoint;
mod events;
mod link;
mod refusal;
mod settings;

pub use settings::TokenRequest;
