//! What a handler can learn of the HTTP request that it serves.

use std::any::Any;
use std::time::Duration;

use http::{Extensions, HeaderMap};
use serde_json::Value;

use super::bearer::bearer_token;
use crate::call::{Context, Credentials, Origin};
use crate::error::Error;
use crate::schema::HeaderParam;
use crate::wire::headers;

/// The party that a token stands for.
pub(super) trait Authenticated: Any + Send + Sync {
    fn subject(&self) -> &str;
    fn has_scope(&self, scope: &str) -> bool;
    fn may_step_up(&self) -> bool;
    fn time_left(&self) -> Option<Duration>;
}

pub(super) struct HttpContext {
    pub headers: HeaderMap,
    pub extensions: Extensions,
    pub caller: Option<Box<dyn Authenticated>>,
}

impl HttpContext {
    pub fn of(ctx: &Context) -> Option<&Self> {
        Self::behind(&ctx.exchange.origin)
    }

    pub fn behind(origin: &Origin) -> Option<&Self> {
        (origin.0.as_deref()? as &dyn Any).downcast_ref()
    }
}

impl Credentials for HttpContext {
    fn token(&self) -> Option<&str> {
        bearer_token(&self.headers)
    }

    fn principal(&self) -> &str {
        self.caller.as_ref().map_or("", |caller| caller.subject())
    }

    /// Where nothing checks tokens, nobody has a scope. That binds a handler which was added after
    /// the start.
    fn has_scope(&self, scope: &str) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.has_scope(scope))
    }

    fn may_step_up(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.may_step_up())
    }

    fn time_left(&self) -> Option<Duration> {
        self.caller.as_ref()?.time_left()
    }

    fn check_params(&self, params: &[HeaderParam], arguments: &Value) -> Result<(), Error> {
        headers::check_params(&self.headers, params, arguments)
    }
}

impl Context {
    /// The request's headers, if it came over HTTP.
    pub fn headers(&self) -> Option<&HeaderMap> {
        HttpContext::of(self).map(|http| &http.headers)
    }

    /// What middleware attached to the request, if it came over HTTP.
    pub fn extensions(&self) -> Option<&Extensions> {
        HttpContext::of(self).map(|http| &http.extensions)
    }
}
