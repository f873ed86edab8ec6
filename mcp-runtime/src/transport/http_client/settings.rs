//! The builder's HTTP methods, and what a token provider is asked.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::events::LAST_EVENT_ID;
use super::link::HttpLink;
use crate::call::Work;
use crate::client::Inbox;
use crate::wire::header_names::{METHOD, NAME, REVISION, SESSION};
use crate::{Client, ClientBuilder, Error};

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
    headers: Vec<(String, String)>,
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

/// What a [token provider](ClientBuilder::token_provider) is asked for.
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

impl ClientBuilder {
    fn http(&mut self) -> &mut HttpSettings {
        self.transports.get_or_insert_default()
    }

    /// Sends this token with every HTTP request.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        let token = token.into();
        self.token_provider(move |_| std::future::ready(Ok(token.clone())))
    }

    /// Asks `provider` for the bearer token of each message, so it should keep the one it has.
    ///
    /// After a 401 or 403 it is asked again, with the server's [challenge](TokenRequest::challenge).
    /// If it then gives another token, the message is sent once more. An empty token sends none,
    /// which lets a login start from the first challenge.
    ///
    /// ```no_run
    /// # async fn log_in(challenge: &str) -> mcp::Result<String> { Ok(String::new()) }
    /// # async fn example() -> mcp::Result<()> {
    /// let kept = std::sync::Arc::new(tokio::sync::Mutex::new(String::new()));
    /// let builder = mcp::Client::builder().token_provider(move |request| {
    ///     let kept = kept.clone();
    ///     async move {
    ///         let mut token = kept.lock().await;
    ///         if let Some(challenge) = request.challenge() {
    ///             *token = log_in(challenge).await?;
    ///         }
    ///         Ok(token.clone())
    ///     }
    /// });
    /// let client = builder.connect_http("https://mcp.example.test/mcp").await?;
    /// # Ok(()) }
    /// ```
    pub fn token_provider<F>(
        mut self,
        provider: impl Fn(TokenRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = crate::Result<String>> + Send + 'static,
    {
        self.http().tokens = Some(Arc::new(move |request| Box::pin(provider(request))));
        self
    }

    /// Sends this header with every HTTP request, in place of an earlier one of that name.
    /// Connecting fails if it is invalid, or is one that the protocol sets.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.http().headers.push((name.into(), value.into()));
        self
    }

    /// Connects to a Streamable HTTP endpoint, such as `https://mcp.example.test/mcp`.
    ///
    /// Certificates are checked against the platform's roots, and the usual proxy variables apply
    /// except on loopback. Only a 307 or 308 within the URL's origin is followed, so no token or
    /// header reaches another server.
    pub async fn connect_http(self, url: impl AsRef<str>) -> Result<Client, Error> {
        let inbox = Inbox::new(&self);
        let link = Arc::new(HttpLink::new(url.as_ref(), inbox.clone())?);
        Client::open(self, inbox, link).await
    }
}
