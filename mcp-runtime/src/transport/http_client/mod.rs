//! The client's side of Streamable HTTP, in every revision that has it.

mod endpoint;
mod events;
mod link;
mod refusal;
mod settings;

pub(crate) use settings::HttpSettings;
pub use settings::TokenRequest;
