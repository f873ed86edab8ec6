//! The server's URL, and the HTTP client that sends requests to its origin and nowhere else.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use reqwest::{Request, Response, Url, redirect};
use sha2::{Digest as _, Sha256};

use crate::client::transport::Digest;
use crate::error::{Error, describe};
use crate::transport::web::{self, Certificates};

const MAX_REDIRECTS: usize = 5;
/// Node and uvicorn close a connection after five idle seconds. A call that was sent just then
/// would fail, and could not be retried.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Endpoint {
    pub url: Url,
    client: reqwest::Client,
    headers: HeaderMap,
}

impl Endpoint {
    /// `headers` go with every request.
    pub fn new(url: Url, headers: HeaderMap, certificates: &Certificates) -> Result<Self, Error> {
        let client = web::client_for(&url, certificates)?
            .redirect(redirects_within(&url))
            .referer(false)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build()
            .map_err(|error| Error::setup(describe(&error)))?;
        Ok(Self { url, client, headers })
    }

    pub fn digest(&self) -> Digest {
        Sha256::digest(self.url.as_str()).into()
    }

    pub fn request(&self, method: Method, headers: HeaderMap) -> Request {
        let mut request = Request::new(method, self.url.clone());
        request.headers_mut().clone_from(&self.headers);
        request.headers_mut().extend(headers);
        request
    }

    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        self.client.execute(request).await.map_err(|error| self.failure(error))
    }

    /// Names only the origin, since a path or query may hold a key.
    pub fn failure(&self, error: reqwest::Error) -> Error {
        let origin = self.url.origin().ascii_serialization();
        Error::connection(format!("{origin}: {}", describe(&error.without_url())))
    }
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
