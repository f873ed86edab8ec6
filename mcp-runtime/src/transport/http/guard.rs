//! What the endpoint asks of whatever checks tokens.

use std::pin::Pin;

use http::HeaderMap;
use serde_json::Value;

use super::context::Authenticated;
use super::refusal::Refusal;

pub(super) type Verdict<'a> =
    Pin<Box<dyn Future<Output = Result<Box<dyn Authenticated>, Refusal>> + Send + 'a>>;

pub(super) trait Guard: Send + Sync {
    /// What is wrong with its set-up.
    fn problems(&self) -> Vec<String>;
    /// The document that it publishes at this path. `scopes` gives those that handlers need.
    fn metadata(&self, path: &str, scopes: &dyn Fn() -> Vec<String>) -> Option<Value>;
    fn authenticate<'a>(&'a self, headers: &'a HeaderMap) -> Verdict<'a>;
    fn insufficient_scope(&self, scopes: &[String]) -> Refusal;
}
