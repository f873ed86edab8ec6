//! Who sent a request, as far as its transport knows.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::error::Error;
use crate::schema::HeaderParam;

/// What a transport with credentials knows of one request. A byte stream has none.
pub(crate) trait Credentials: Any + Send + Sync {
    /// The secret that the request carries, which logs must not repeat.
    fn token(&self) -> Option<&str>;
    /// Whom sessions, request state and tasks belong to. Empty if nobody is authenticated.
    fn principal(&self) -> &str;
    fn has_scope(&self, scope: &str) -> bool;
    /// Whether the caller is shown what it lacks scopes for, so that it can ask for those.
    fn may_step_up(&self) -> bool;
    /// How long they are still accepted, if that is known.
    fn time_left(&self) -> Option<Duration>;
    /// Checks the arguments that the transport carried twice.
    fn check_params(&self, params: &[HeaderParam], arguments: &Value) -> Result<(), Error>;
}

#[derive(Clone, Default)]
pub(crate) struct Origin(pub Option<Arc<dyn Credentials>>);

impl Origin {
    #[inline]
    pub fn token(&self) -> Option<&str> {
        self.0.as_ref()?.token()
    }

    #[allow(dead_code, reason = "only optional modules ask")]
    pub fn principal(&self) -> &str {
        self.0.as_ref().map_or("", |credentials| credentials.principal())
    }

    /// Without credentials, scopes mean nothing.
    pub fn allows(&self, scopes: &[String]) -> bool {
        self.0.as_ref().is_none_or(|known| scopes.iter().all(|scope| known.has_scope(scope)))
    }

    pub fn is_shown(&self, scopes: &[String]) -> bool {
        self.allows(scopes) || self.0.as_ref().is_some_and(|known| known.may_step_up())
    }

    /// Resolves when the credentials are no longer accepted.
    pub async fn expired(&self) {
        match self.0.as_ref().and_then(|known| known.time_left()) {
            Some(left) => tokio::time::sleep(left).await,
            None => std::future::pending().await,
        }
    }

    pub fn require(&self, scopes: &[String]) -> Result<(), Error> {
        if self.allows(scopes) { Ok(()) } else { Err(Error::insufficient_scope(scopes)) }
    }
}
