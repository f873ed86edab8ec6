//! Greets the server anew when it has ended the legacy session or has been restarted, and sends
//! again what it did not look at.

use std::sync::Arc;

use serde_json::Value;

use super::handshake;
use super::requester::Requester;
use super::subscriptions::Subscriptions;
use super::tracker::RequestTracker;
use super::transport::{Credentials, TransportError};
use crate::error::Error;
use crate::json::Object;
use crate::wire::Method;
use crate::wire::client::uri_params;

pub(super) struct SessionRenewer {
    requester: Arc<Requester>,
    subscriptions: Arc<Subscriptions>,
    /// Locked during a renewal, so that other messages wait for it.
    renewals: tokio::sync::Mutex<Renewals>,
}

#[derive(Default)]
struct Renewals {
    finished: u64,
    /// The latest one failed or was dropped, and may have left a session half open.
    is_unfinished: bool,
}

impl SessionRenewer {
    pub fn new(requester: Arc<Requester>, subscriptions: Arc<Subscriptions>) -> Self {
        Self { requester, subscriptions, renewals: tokio::sync::Mutex::default() }
    }

    pub async fn request(
        &self,
        tracker: &Arc<RequestTracker>,
        params: &mut Object,
        credentials: &mut Option<Credentials>,
    ) -> Result<Value, Error> {
        let session = self.open_session(None).await?;
        let mut outcome = self.requester.round_trip(tracker, params, credentials).await;
        if let Err(TransportError::SessionEnded) = outcome {
            self.open_session(Some(session)).await?;
            outcome = self.requester.round_trip(tracker, params, credentials).await;
        }
        Ok(outcome?)
    }

    pub async fn notify(&self, method: &str, params: &Object) -> Result<(), Error> {
        let session = self.open_session(None).await?;
        let mut outcome = self.requester.sender.notify(method, params).await;
        if let Err(TransportError::SessionEnded) = outcome {
            self.open_session(Some(session)).await?;
            outcome = self.requester.sender.notify(method, params).await;
        }
        Ok(outcome?)
    }

    /// Gives the number of a session that is fully open. It renews the session if that has the
    /// number `ended`, so that of many requests which learn of one end only the first does.
    pub async fn open_session(&self, ended: Option<u64>) -> Result<u64, Error> {
        let mut renewals = self.renewals.lock().await;
        if renewals.is_unfinished || ended == Some(renewals.finished) {
            renewals.is_unfinished = true;
            // Boxed, so that this rare and large future does not swell that of every request.
            Box::pin(self.renew()).await?;
            *renewals = Renewals { finished: renewals.finished + 1, is_unfinished: false };
        }
        Ok(renewals.finished)
    }

    async fn renew(&self) -> Result<(), Error> {
        let requester = &self.requester;
        if !requester.server.revision().has_sessions() {
            return handshake::discover(requester).await.map(drop);
        }
        handshake::initialize(requester, requester.server.revision()).await?;
        let stream = self.subscriptions.first_stream();
        for uri in stream.subscribed() {
            let subscribing =
                handshake::opening_request(requester, Method::Subscribe, uri_params(&uri));
            if let Err(error) = subscribing.await {
                tracing::warn!("the subscription to {uri:?} is lost: {}", Error::from(error));
            }
        }
        self.subscriptions.assume_all_changed(&stream);
        Ok(())
    }
}
