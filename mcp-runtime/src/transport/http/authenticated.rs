//! Puts [`Auth`] in front of the endpoint.

use std::any::Any;
use std::sync::Arc;

use http::{HeaderMap, header};
use serde_json::Value;

use super::auth::{Auth, Caller, Denial};
use super::context::{Authenticated, HttpContext};
use super::guard::{Guard, Verdict};
use super::refusal::Refusal;
use crate::call::Context;
use crate::server::{Report, Server};

impl Server {
    /// Demands a bearer token on HTTP, and makes the `scopes` of handlers bind. stdio ignores it.
    pub fn auth(self, auth: Auth) -> Self {
        self.with_http(|http| http.guard = Some(Arc::new(auth)))
    }
}

impl Context {
    /// Who made the request, if it came over HTTP to a server with [`auth`](crate::Server::auth).
    pub fn caller(&self) -> Option<&Caller> {
        (HttpContext::of(self)?.caller.as_deref()? as &dyn Any).downcast_ref()
    }
}

impl Report {
    /// Who made the request, if it came over HTTP to a server with [`auth`](crate::Server::auth).
    pub fn caller(&self) -> Option<&Caller> {
        (HttpContext::behind(&self.origin)?.caller.as_deref()? as &dyn Any).downcast_ref()
    }
}

impl Guard for Auth {
    fn problems(&self) -> Vec<String> {
        Self::problems(self).into_iter().collect()
    }

    fn metadata(&self, path: &str, scopes: &dyn Fn() -> Vec<String>) -> Option<Value> {
        Self::metadata(self, path, scopes)
    }

    fn authenticate<'a>(&'a self, headers: &'a HeaderMap) -> Verdict<'a> {
        Box::pin(async move { Ok(Box::new(Self::authenticate(self, headers).await?) as _) })
    }

    fn insufficient_scope(&self, scopes: &[String]) -> Refusal {
        Self::insufficient_scope(self, scopes).into()
    }
}

impl Authenticated for Caller {
    fn subject(&self) -> &str {
        Self::subject(self)
    }

    fn has_scope(&self, scope: &str) -> bool {
        Self::has_scope(self, scope)
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let refusal = Self::new(denial.status, denial.message);
        match denial.challenge {
            Some(challenge) => refusal.with_header(header::WWW_AUTHENTICATE, challenge),
            None => refusal,
        }
    }
}
