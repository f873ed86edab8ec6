//! The URL that names this server, and where its metadata is found.

use reqwest::Url;

use crate::transport::web::{is_secure, web_url};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone)]
pub(super) struct ProtectedResource {
    /// As the author wrote it: clients and issuers compare it letter by letter.
    url: String,
    metadata_url: Result<Url, String>,
}

impl ProtectedResource {
    pub fn new(url: String) -> Self {
        let metadata_url = web_url("resource", &url).map(|mut url| {
            let suffix = if url.path() == "/" { "" } else { url.path() };
            url.set_path(&format!("{WELL_KNOWN}{suffix}"));
            url
        });
        Self { url, metadata_url }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn problem(&self) -> Option<String> {
        self.metadata_url.as_ref().err().cloned()
    }

    pub fn metadata_url(&self) -> &str {
        self.metadata_url.as_ref().map_or(WELL_KNOWN, Url::as_str)
    }

    /// Clients disagree on whether a final slash is kept, so it is ignored.
    pub fn is_metadata_path(&self, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        path == WELL_KNOWN
            || self.metadata_url.as_ref().is_ok_and(|url| url.path().trim_end_matches('/') == path)
    }
}

/// A URL whose answers are trusted, so that nobody on the way may be able to change them.
pub(super) fn secure_url(role: &str, text: &str) -> Result<Url, String> {
    let url = web_url(role, text)?;
    if is_secure(&url) {
        Ok(url)
    } else {
        Err(format!("the {role} URL `{text}` must use https, unless its host is loopback"))
    }
}
