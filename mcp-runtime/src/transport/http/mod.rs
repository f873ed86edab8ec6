//! Streamable HTTP: one endpoint for every revision.

#[cfg(feature = "auth")]
mod auth;
mod body;
mod endpoint;
mod gate;
mod listener;
mod post;
mod refusal;
mod sessions;
mod settings;

#[cfg(feature = "auth")]
pub use auth::Auth;
pub use body::HttpBody;
pub use endpoint::HttpService;

type Response = http::Response<HttpBody>;
type BoxError = Box<dyn std::error::Error + Send + Sync>;
