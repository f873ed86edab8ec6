//! Downloads a JWKS.

use std::time::Duration;

use http::header::ACCEPT;
use reqwest::{Client, Url};

use super::key::Key;
use crate::transport::web;

/// Room for dozens of keys with their certificate chains.
const MAX_DOCUMENT_SIZE: usize = 1024 * 1024;

pub(super) struct KeySource {
    url: Url,
    client: Client,
}

impl KeySource {
    pub fn new(url: Url) -> anyhow::Result<Self> {
        // Fetches are minutes apart, by when the other side has closed the connection.
        let client =
            web::client_for(&url, &web::Certificates::default())?.pool_max_idle_per_host(0);
        Ok(Self { url, client: client.build()? })
    }

    pub async fn fetch(&self, limit: Duration) -> anyhow::Result<Vec<Key>> {
        let Ok(document) = tokio::time::timeout(limit, self.download()).await else {
            anyhow::bail!("no complete answer came within {limit:?}");
        };
        Key::read_set(&document?)
    }

    async fn download(&self) -> anyhow::Result<Vec<u8>> {
        let request = self.client.get(self.url.clone());
        let response =
            request.header(ACCEPT, "application/jwk-set+json, application/json").send().await?;
        if !response.status().is_success() {
            anyhow::bail!("the answer has the status {}", response.status());
        }
        let Some(document) = web::read_body(response, MAX_DOCUMENT_SIZE).await? else {
            anyhow::bail!("the document is larger than {MAX_DOCUMENT_SIZE} bytes");
        };
        Ok(document)
    }
}
