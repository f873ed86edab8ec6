//! The builder's HTTP methods.

use std::sync::Arc;

use super::settings::{HttpSettings, TokenRequest};
use super::transport::HttpTransport;
use crate::client::{Client, ClientBuilder};
use crate::error::Error;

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
        F: Future<Output = anyhow::Result<String>> + Send + 'static,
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
        let settings = self.transports.get().cloned().unwrap_or_default();
        let transport = HttpTransport::new(url.as_ref(), &settings, self.config.max_message_size)?;
        // Nothing comes unasked: each request reads its own response.
        Client::open(self.config, Arc::new(transport), drop).await
    }
}
