//! Downloads a JWKS, and the metadata that names it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::header::ACCEPT;
use reqwest::{Client, Url};
use serde_json::Value;

use super::key::Key;
use crate::json::excerpt;
use crate::transport::web;

/// Room for dozens of keys with their certificate chains.
const MAX_DOCUMENT_SIZE: usize = 1024 * 1024;

pub(super) enum KeySource {
    Jwks(Url),
    /// Its metadata is read at each fetch, since the keys may move.
    Issuer(Url),
}

impl KeySource {
    /// Finds at the start whether TLS can be set up.
    pub fn check(&self) -> Result<()> {
        let (Self::Jwks(url) | Self::Issuer(url)) = self;
        client_for(url).map(drop)
    }

    pub async fn fetch(&self, limit: Duration) -> Result<Vec<Key>> {
        let keys = async {
            Key::read_set(&match self {
                Self::Jwks(url) => download(url).await?,
                Self::Issuer(issuer) => download(&find_jwks(issuer).await?).await?,
            })
        };
        let outcome = tokio::time::timeout(limit, keys).await;
        outcome.ok().with_context(|| format!("no complete answer came within {limit:?}"))?
    }
}

async fn find_jwks(issuer: &Url) -> Result<Url> {
    let mut failures = Vec::new();
    for place in web::issuer_metadata_places(issuer) {
        match read_metadata(issuer, &place).await {
            Ok(jwks) => return Ok(jwks),
            Err(error) => failures.push(format!("{place}: {error:#}")),
        }
    }
    bail!("no metadata names it: {}", failures.join("; "))
}

async fn read_metadata(issuer: &Url, place: &str) -> Result<Url> {
    let metadata: Value = serde_json::from_slice(&download(&place.parse()?).await?)?;
    let named = metadata["issuer"].as_str().unwrap_or_default();
    let is_own =
        named.parse().is_ok_and(|named: Url| web::is_same_issuer(named.as_str(), issuer.as_str()));
    ensure!(is_own, "it is that of the issuer {:?}", excerpt(named));
    let jwks: Url = metadata["jwks_uri"].as_str().context("it has no `jwks_uri`")?.parse()?;
    ensure!(
        jwks.scheme() == "https" || web::is_loopback(issuer) && web::is_loopback(&jwks),
        "its `jwks_uri` does not use https"
    );
    Ok(jwks)
}

/// Fetches are minutes apart, so there is no connection worth keeping.
fn client_for(url: &Url) -> Result<Client> {
    Ok(web::client_for(url, &web::Certificates::default())?.build()?)
}

async fn download(url: &Url) -> Result<Vec<u8>> {
    let request = client_for(url)?.get(url.clone());
    let response =
        request.header(ACCEPT, "application/jwk-set+json, application/json").send().await?;
    ensure!(response.status().is_success(), "the answer has the status {}", response.status());
    let document = web::read_body(response, MAX_DOCUMENT_SIZE).await?;
    document.with_context(|| format!("the document is larger than {MAX_DOCUMENT_SIZE} bytes"))
}
