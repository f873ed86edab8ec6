//! Where a request came from: nothing on stdio, and on HTTP its headers and its caller.

#[cfg(feature = "auth")]
pub(crate) use over_http::bearer_token;
#[cfg(feature = "http")]
pub(crate) use over_http::{HttpRequest, Origin};

#[cfg(not(feature = "http"))]
#[derive(Clone, Default)]
pub(crate) struct Origin(());

#[cfg(not(feature = "http"))]
impl Origin {
    pub fn token(&self) -> Option<&str> {
        None
    }
}

/// Without authentication there is no caller, and scopes mean nothing.
#[cfg(not(feature = "auth"))]
impl Origin {
    #[cfg(any(feature = "http", feature = "elicit"))]
    pub fn principal(&self) -> &str {
        ""
    }

    pub fn allows(&self, _scopes: &[String]) -> bool {
        true
    }

    pub fn require(&self, _scopes: &[String]) -> Result<(), crate::Error> {
        Ok(())
    }
}

#[cfg(feature = "http")]
mod over_http {
    use std::sync::Arc;

    use http::{Extensions, HeaderMap, header};

    use crate::Context;

    #[derive(Clone, Default)]
    pub(crate) struct Origin(pub Option<Arc<HttpRequest>>);

    #[derive(Default)]
    pub(crate) struct HttpRequest {
        pub headers: HeaderMap,
        pub extensions: Extensions,
        #[cfg(feature = "auth")]
        pub caller: Option<crate::Caller>,
        /// The scopes for lack of which the request was refused.
        #[cfg(feature = "auth")]
        pub lacks: std::sync::OnceLock<Vec<String>>,
    }

    pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
        let (scheme, token) =
            headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
    }

    impl Origin {
        pub fn headers(&self) -> Option<&HeaderMap> {
            self.0.as_ref().map(|request| &request.headers)
        }

        pub fn token(&self) -> Option<&str> {
            bearer_token(self.headers()?)
        }
    }

    impl Context {
        /// The request's headers, if it came over HTTP.
        pub fn headers(&self) -> Option<&HeaderMap> {
            self.exchange.origin.headers()
        }

        /// What middleware attached to the request, if it came over HTTP.
        pub fn extensions(&self) -> Option<&Extensions> {
            self.exchange.origin.0.as_ref().map(|request| &request.extensions)
        }
    }
}
