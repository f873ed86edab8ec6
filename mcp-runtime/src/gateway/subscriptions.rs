//! The resources of an upstream that any caller has subscribed to.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::link::Link;
use crate::client::Client;
use crate::handler::Hold;
use crate::sync::Mutex;

pub(super) struct Subscriptions {
    link: Arc<Link>,
    /// How many callers want each URI.
    counts: Mutex<HashMap<String, usize>>,
    /// Keeps a subscription and the end of an earlier one in order.
    turn: tokio::sync::Mutex<()>,
}

struct Subscription {
    all: Arc<Subscriptions>,
    uri: String,
    runtime: Handle,
}

impl Subscriptions {
    pub fn new(link: Arc<Link>) -> Arc<Self> {
        Arc::new(Self { link, counts: Mutex::default(), turn: tokio::sync::Mutex::default() })
    }

    pub async fn add(self: Arc<Self>, uri: String) -> anyhow::Result<Hold> {
        let client = self.link.client().await?;
        let _turn = self.turn.lock().await;
        let is_first = !self.counts.lock().contains_key(&uri);
        if is_first {
            client.subscribe(&uri).await.map_err(|error| self.link.failure(error))?;
        }
        *self.counts.lock().entry(uri.clone()).or_default() += 1;
        Ok(Box::new(Subscription { all: self.clone(), uri, runtime: Handle::current() }))
    }

    /// Subscribes a new connection to them all, and gives their URIs.
    pub async fn renew(&self, client: &Client) -> Vec<String> {
        let uris: Vec<_> = self.counts.lock().keys().cloned().collect();
        for uri in &uris {
            if let Err(error) = client.subscribe(uri).await {
                tracing::warn!(
                    "{} no longer tells the changes of {uri:?}: {error}",
                    self.link.label
                );
            }
        }
        uris
    }

    async fn release(&self, uri: &str) {
        let _turn = self.turn.lock().await;
        let is_last = {
            let mut counts = self.counts.lock();
            let left = counts.remove(uri).unwrap_or(1) - 1;
            counts.extend((left > 0).then(|| (uri.into(), left)));
            left == 0
        };
        if is_last && let Ok(client) = self.link.client().await {
            let _ = client.unsubscribe(uri).await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (all, uri) = (self.all.clone(), std::mem::take(&mut self.uri));
        self.runtime.spawn(async move { all.release(&uri).await });
    }
}
