//! Gets the token of each HTTP request, and another when the server refuses it.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use reqwest::{Request, Response, Url};
use sha2::{Digest as _, Sha256};

use super::endpoint::Endpoint;
use super::error_response::{ErrorResponse, challenge_of, unauthorized};
use super::settings::{TokenProvider, TokenRequest};
use crate::client::transport::{Credentials, TransportError};
use crate::error::Error;
use crate::transport::web;

pub(super) struct Authorizer {
    url: String,
    tokens: Option<TokenProvider>,
    /// Has taken in the program's fixed headers, since any of them may be a key.
    context: Sha256,
}

impl Authorizer {
    pub fn new(url: &Url, headers: &HeaderMap, tokens: Option<TokenProvider>) -> Self {
        if tokens.is_some() && !web::is_secure(url) {
            let origin = url.origin().ascii_serialization();
            tracing::warn!("the token for {origin} travels unencrypted; use https");
        }
        let mut headers: Vec<_> =
            headers.iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        headers.sort_unstable();
        let context = headers.into_iter().flatten().fold(Sha256::new(), with_part);
        Self { url: url.to_string(), tokens, context }
    }

    /// `challenge` is why the server refused the last ones.
    pub async fn credentials(&self, challenge: Option<String>) -> Result<Credentials, Error> {
        let token = match &self.tokens {
            Some(provider) => provider(TokenRequest { url: self.url.clone(), challenge })
                .await
                .map_err(|error| unauthorized(format!("the token provider failed: {error:#}")))?,
            None => String::new(),
        };
        let context = with_part(self.context.clone(), token.as_bytes()).finalize().into();
        Ok(Credentials { token: Some(token).filter(|token| !token.is_empty()), context })
    }

    /// Sends a request, and once more if it is challenged and the provider then has another token.
    /// `credentials` are those to try first, and are `None` while the provider is being asked.
    pub async fn send(
        &self,
        endpoint: &Endpoint,
        request: Request,
        credentials: &mut Option<Credentials>,
    ) -> Result<Response, TransportError> {
        let first = match credentials {
            Some(given) => given,
            None => credentials
                .insert(self.credentials(None).await.map_err(TransportError::Unauthorized)?),
        };
        // The clone shares the bytes of the body.
        let again = self.tokens.as_ref().and_then(|_| request.try_clone());
        let response = endpoint.send(authorized(request, first)?).await?;
        let (Some(again), Some(challenge)) = (again, challenge_of(&response)) else {
            return Ok(response);
        };
        let first = credentials.take();
        let refused = ErrorResponse::read(response).await;
        let renewed =
            self.credentials(Some(challenge)).await.map_err(TransportError::Unauthorized)?;
        if first.as_ref() == Some(&renewed) {
            return Err(refused.into());
        }
        Ok(endpoint.send(authorized(again, credentials.insert(renewed))?).await?)
    }
}

pub(super) fn authorized(
    mut request: Request,
    credentials: &Credentials,
) -> Result<Request, Error> {
    if let Some(token) = &credentials.token {
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| unauthorized("the token holds a line break or a control character"))?;
        value.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, value);
    }
    Ok(request)
}

/// The length keeps one part from being taken for the start of the next.
fn with_part(digest: Sha256, part: &[u8]) -> Sha256 {
    digest.chain_update(part.len().to_le_bytes()).chain_update(part)
}
