//! Puts [`Auth`] in front of the endpoint.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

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
        Admitted::caller_of(HttpContext::of(self)?)
    }
}

impl Report {
    /// Who made the request, if it came over HTTP to a server with [`auth`](crate::Server::auth).
    pub fn caller(&self) -> Option<&Caller> {
        Admitted::caller_of(HttpContext::behind(&self.origin)?)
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
        Box::pin(async move {
            let caller = Self::authenticate(self, headers).await?;
            Ok(Box::new(Admitted {
                caller,
                leeway: self.clock_leeway(),
                may_step_up: self.allows_step_up(),
            }) as _)
        })
    }

    fn insufficient_scope(&self, scopes: &[String]) -> Refusal {
        Self::insufficient_scope(self, scopes).into()
    }
}

struct Admitted {
    caller: Caller,
    leeway: Duration,
    may_step_up: bool,
}

impl Admitted {
    fn caller_of(http: &HttpContext) -> Option<&Caller> {
        Some(&(http.caller.as_deref()? as &dyn Any).downcast_ref::<Self>()?.caller)
    }
}

impl Authenticated for Admitted {
    fn subject(&self) -> &str {
        self.caller.subject()
    }

    fn has_scope(&self, scope: &str) -> bool {
        self.caller.has_scope(scope)
    }

    fn may_step_up(&self) -> bool {
        self.may_step_up
    }

    /// A token is taken throughout its last second. A stream that ended earlier would be opened again at once.
    fn time_left(&self) -> Option<Duration> {
        let expiry =
            Duration::try_from_secs_f64(self.caller.claims().get("exp")?.as_f64()? + 1.0).ok()?;
        Some(expiry.checked_add(self.leeway)?.saturating_sub(UNIX_EPOCH.elapsed().ok()?))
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
