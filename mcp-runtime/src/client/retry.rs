//! Second tries, of messages that the server is known not to have looked at.

use std::sync::Arc;

use serde_json::json;

use super::LinkError;
use super::link::Credentials;
use super::round::Core;
use crate::wire::Method;
use crate::{Error, json};

/// How often a legacy session has been opened anew. This is locked during a renewal.
#[derive(Default)]
pub(super) struct Renewals {
    finished: u64,
    /// The latest one failed or was dropped, and may have left a session half open.
    is_unfinished: bool,
}

impl Core {
    /// Tries once more if the server wants another token and the provider has one. `credentials` is
    /// left as the last that were given.
    pub async fn authorized<T, F: Future<Output = Result<T, LinkError>>>(
        &self,
        credentials: &mut Credentials,
        attempt: impl Fn(Credentials) -> F,
    ) -> Result<T, LinkError> {
        match attempt(credentials.clone()).await {
            Err(LinkError::Challenged { challenge, error }) => {
                let renewed = self.link.clone().credentials(Some(challenge)).await?;
                if std::mem::replace(credentials, renewed) == *credentials {
                    return Err(error.into());
                }
                attempt(credentials.clone()).await
            }
            outcome => outcome,
        }
    }

    /// Like `authorized`, and tries once more in a new session if the server has ended the old one.
    pub async fn in_session<T, F: Future<Output = Result<T, LinkError>>>(
        self: &Arc<Self>,
        credentials: &mut Credentials,
        attempt: impl Fn(Credentials) -> F,
    ) -> Result<T, Error> {
        let session = self.session(None).await?;
        match self.authorized(credentials, &attempt).await {
            Err(LinkError::SessionEnded) => {
                self.session(Some(session)).await?;
                Ok(self.authorized(credentials, &attempt).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    /// The number of a session that is fully open, and is not the one that has `ended`.
    pub async fn session(self: &Arc<Self>, ended: Option<u64>) -> Result<u64, Error> {
        let mut renewals = self.renewals.lock().await;
        if renewals.is_unfinished || ended == Some(renewals.finished) {
            renewals.is_unfinished = true;
            Box::pin(self.renew_session()).await?;
            *renewals = Renewals { finished: renewals.finished + 1, is_unfinished: false };
        }
        Ok(renewals.finished)
    }

    async fn renew_session(self: &Arc<Self>) -> Result<(), Error> {
        self.shake_hands(self.revision()).await?;
        for uri in self.following.subscribed() {
            let params = json::object(json!({ "uri": uri }));
            if let Err(error) = self.opening_request(Method::Subscribe, params).await {
                tracing::warn!("the subscription to {uri:?} is lost: {}", Error::from(error));
            }
        }
        self.missed_changes();
        Ok(())
    }
}
