//! One server's login in the store, and each change that is made to it.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::fetch::Fetcher;
use super::grants::{Grants, Refusal};
use super::login::Login;
use super::settings::{Flow, OAuth};
use super::store::TokenStore;
use crate::transport::web::is_same_issuer;

#[derive(Clone)]
pub(super) struct Vault {
    pub oauth: Arc<OAuth>,
    pub fetcher: Arc<Fetcher>,
}

impl Vault {
    /// A login that was made for another server, client or issuer than is wanted counts as none.
    pub async fn load(&self) -> Result<Option<Login>> {
        let read = self.with_store(|store, server| {
            store.load(server)?.map(|text| Login::parse(&text)).transpose()
        });
        let login = read.await.context("the stored login cannot be read, and is left as it is")?;
        Ok(login.filter(|login| {
            login.server == self.fetcher.server.as_str()
                && self.oauth.client_id.as_ref().is_none_or(|id| *id == login.client.id)
                && self.oauth.issuer.as_ref().is_none_or(|id| is_same_issuer(id, &login.issuer))
        }))
    }

    pub async fn replace(&self, login: &Login) -> Result<()> {
        let _lock = self.lock().await?;
        self.load().await?;
        self.save(login).await
    }

    /// Gives the login with another token than `spent`, if it can have one without a person.
    ///
    /// It runs as a task, because the issuer may have replaced the refresh token by the time that
    /// the caller gives up.
    pub async fn refresh(&self, spent: Option<String>) -> Result<Option<Login>> {
        let vault = self.clone();
        tokio::spawn(async move {
            let _lock = vault.lock().await?;
            let Some(mut login) = vault.load().await? else { return Ok(None) };
            let Some(tokens) = &login.tokens else { return Ok(Some(login)) };
            // Another process has refreshed it meanwhile.
            if Some(&tokens.access_token) != spent.as_ref() && !tokens.is_due() {
                return Ok(Some(login));
            }
            let grants = vault.grants(&login);
            let outcome = match (&tokens.refresh_token, &vault.oauth.flow) {
                (_, Flow::ClientCredentials) => grants.by_client_credentials().await,
                (Some(refresh_token), _) => {
                    grants.by_refresh(refresh_token, tokens.scope.as_deref()).await
                }
                (None, _) => return Ok(Some(login)),
            };
            login.tokens = match outcome.map_err(anyhow::Error::downcast::<Refusal>) {
                Ok(tokens) => Some(tokens),
                Err(Ok(refusal)) if refusal.ends_login => None,
                Err(Ok(refusal)) => {
                    tracing::warn!("{refusal}");
                    return Ok(Some(login));
                }
                Err(Err(outage)) => return Err(outage.context("the token cannot be refreshed")),
            };
            vault.save(&login).await?;
            Ok(Some(login))
        })
        .await?
    }

    /// Returns whether there was a login.
    pub async fn end(&self) -> Result<bool> {
        let _lock = self.lock().await?;
        let Some(login) = self.load().await? else { return Ok(false) };
        self.with_store(|store, server| store.remove(server)).await?;
        if let Err(error) = self.grants(&login).revoke().await {
            tracing::warn!("the login is forgotten, but its issuer has not revoked it: {error:#}");
        }
        Ok(true)
    }

    pub fn grants<'a>(&'a self, login: &'a Login) -> Grants<'a> {
        Grants { fetcher: &self.fetcher, oauth: &self.oauth, login }
    }

    async fn lock(&self) -> Result<impl Send + use<>> {
        let turn = self.oauth.turn.clone().lock_owned().await;
        Ok((self.with_store(|store, server| store.lock(server)).await?, turn))
    }

    async fn save(&self, login: &Login) -> Result<()> {
        let text = serde_json::to_string_pretty(login)?;
        self.with_store(move |store, server| store.save(server, &text))
            .await
            .context("the login cannot be stored")
    }

    async fn with_store<T: Send + 'static>(
        &self,
        act: impl FnOnce(&dyn TokenStore, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let vault = self.clone();
        tokio::task::spawn_blocking(move || act(&*vault.oauth.store, vault.fetcher.server.as_str()))
            .await?
    }
}
