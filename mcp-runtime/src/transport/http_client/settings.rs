//! The settings of a client's HTTP transport, and what a token provider is asked.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::events::LAST_EVENT_ID;
use crate::call::Work;
use crate::error::Error;
use crate::wire::header_names::{METHOD, NAME, REVISION, SESSION};

/// Those that depend on the message, and would break the protocol if they were fixed.
const OWN_HEADERS: [HeaderName; 9] = [
    ACCEPT,
    CONTENT_LENGTH,
    CONTENT_TYPE,
    TRANSFER_ENCODING,
    LAST_EVENT_ID,
    METHOD,
    NAME,
    REVISION,
    SESSION,
];

pub(super) type TokenProvider = Arc<dyn Fn(TokenRequest) -> Work<String> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct HttpSettings {
    pub(super) tokens: Option<TokenProvider>,
    pub(super) headers: Vec<(String, String)>,
}

impl HttpSettings {
    /// No error quotes a value, since many are keys.
    pub(super) fn checked_headers(&self) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        for (text, value) in &self.headers {
            let unusable = |problem| Error::setup(format!("the header `{text}` {problem}"));
            let name = HeaderName::try_from(text).map_err(|_| unusable("has an invalid name"))?;
            if OWN_HEADERS.contains(&name) || name.as_str().starts_with("mcp-param-") {
                return Err(unusable("is set by the client itself"));
            }
            let mut value =
                HeaderValue::try_from(value).map_err(|_| unusable("has an invalid value"))?;
            value.set_sensitive(true);
            headers.try_insert(name, value).map_err(|_| unusable("is one too many"))?;
        }
        Ok(headers)
    }
}

/// What a [token provider](crate::ClientBuilder::token_provider) is asked for.
#[derive(Clone, Debug)]
pub struct TokenRequest {
    pub(super) url: String,
    pub(super) challenge: Option<String>,
}

impl TokenRequest {
    /// The URL of the server that the token is for.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `WWW-Authenticate` header, if the server has just refused a token with 401 or 403. It
    /// is empty if the refusal had none.
    pub fn challenge(&self) -> Option<&str> {
        self.challenge.as_deref()
    }
}
