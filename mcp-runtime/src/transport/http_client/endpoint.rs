//! The server's URL, and the credentials that go to it and nowhere else.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Response, Url, redirect};
use sha2::{Digest as _, Sha256};

use super::settings::{HttpSettings, TokenProvider, TokenRequest};
use crate::client::{Credentials, Digest};
use crate::error::describe;
use crate::transport::web;
use crate::{Error, ErrorKind};

const MAX_REDIRECTS: usize = 5;
/// Node and uvicorn close a connection after five idle seconds. A call that was sent just then
/// would fail, and could not be retried.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Endpoint {
    url: Url,
    client: reqwest::Client,
    headers: HeaderMap,
    tokens: Option<TokenProvider>,
}

impl Endpoint {
    pub fn new(url: &str, settings: &HttpSettings) -> Result<Self, Error> {
        let url = web::web_url("server", url).map_err(Error::setup)?;
        let (headers, tokens) = (settings.checked_headers()?, settings.tokens.clone());
        if tokens.is_some() && !web::is_secure(&url) {
            let origin = url.origin().ascii_serialization();
            tracing::warn!("the token for {origin} travels unencrypted; use https");
        }
        let client = web::client_for(&url)
            .map_err(|error| Error::setup(format!("TLS cannot be set up: {error}")))?
            .redirect(redirects_within(&url))
            .referer(false)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build()
            .map_err(|error| Error::setup(describe(&error)))?;
        Ok(Self { url, client, headers, tokens })
    }

    pub fn digest(&self) -> Digest {
        Sha256::digest(self.url.as_str()).into()
    }

    pub async fn credentials(&self, challenge: Option<String>) -> Result<Credentials, Error> {
        let token = match &self.tokens {
            Some(provider) => provider(TokenRequest { url: self.url.to_string(), challenge })
                .await
                .map_err(|error| unauthorized(format!("the token provider failed: {error:#}")))?,
            None => String::new(),
        };
        let mut headers: Vec<_> =
            self.headers.iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        headers.sort_unstable();
        let mut context = Sha256::new();
        for part in headers.into_iter().flatten().chain([token.as_bytes()]) {
            context.update(part.len().to_le_bytes());
            context.update(part);
        }
        let token = Some(token).filter(|token| !token.is_empty());
        Ok(Credentials { token, context: context.finalize().into() })
    }

    pub async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        credentials: &Credentials,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Error> {
        if let Some(token) = &credentials.token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| unauthorized("the token holds a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let request = self.client.request(method, self.url.clone());
        let mut request = request.headers(self.headers.clone()).headers(headers);
        if let Some(body) = body {
            request = request.body(body);
        }
        request.send().await.map_err(|error| self.failure(error))
    }

    /// Names only the origin, since a path or query may hold a key.
    pub fn failure(&self, error: reqwest::Error) -> Error {
        let origin = self.url.origin().ascii_serialization();
        Error::connection(format!("{origin}: {}", describe(&error.without_url())))
    }
}

pub(super) fn unauthorized(message: impl std::fmt::Display) -> Error {
    Error::local(ErrorKind::Unauthorized, message)
}

/// Some frameworks redirect `/mcp` to `/mcp/`. The other statuses would turn a POST into a GET.
fn redirects_within(url: &Url) -> redirect::Policy {
    let origin = url.origin();
    redirect::Policy::custom(move |attempt| {
        let keeps_method = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT]
            .contains(&attempt.status());
        let is_near = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if keeps_method && is_near { attempt.follow() } else { attempt.stop() }
    })
}
