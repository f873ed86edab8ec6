//! Downloads a JWKS.

use std::sync::Arc;
use std::time::Duration;

use http::header::ACCEPT;
use reqwest::{Client, Url, redirect};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use super::key::Key;
use super::resource::is_loopback;

/// Room for dozens of keys with their certificate chains.
const MAX_DOCUMENT_SIZE: usize = 1024 * 1024;

pub(super) struct KeySource {
    url: Url,
    client: Client,
}

impl KeySource {
    pub fn new(url: Url) -> crate::Result<Self> {
        let mut client = Client::builder()
            .tls_backend_preconfigured(tls_config(&url)?)
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            // Keys come only from the URL that was checked at start-up.
            .redirect(redirect::Policy::none())
            // Fetches are minutes apart, by when the other side has closed the connection.
            .pool_max_idle_per_host(0);
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        Ok(Self { url, client: client.build()? })
    }

    pub async fn fetch(&self, limit: Duration) -> crate::Result<Vec<Key>> {
        let Ok(document) = tokio::time::timeout(limit, self.download()).await else {
            crate::bail!("no complete answer came within {limit:?}");
        };
        Key::read_set(&document?)
    }

    async fn download(&self) -> crate::Result<Vec<u8>> {
        let request = self.client.get(self.url.clone());
        let mut response =
            request.header(ACCEPT, "application/jwk-set+json, application/json").send().await?;
        if !response.status().is_success() {
            crate::bail!("the answer has the status {}", response.status());
        }
        let mut document = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if document.len() + chunk.len() > MAX_DOCUMENT_SIZE {
                crate::bail!("the document is larger than {MAX_DOCUMENT_SIZE} bytes");
            }
            document.extend_from_slice(&chunk);
        }
        Ok(document)
    }
}

/// Follows the process-wide crypto provider, but never sets it: that is the program's choice.
fn tls_config(url: &Url) -> Result<ClientConfig, rustls::Error> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // Plain HTTP on loopback has to work on a machine without root certificates.
    let builder = match url.scheme() {
        "https" => builder.with_platform_verifier()?,
        _ => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}
