//! What a server's clones, its handles and all that serve it share, from `Server::new` on.

use std::sync::Arc;

use super::registry::Registry;
use super::subscriptions::Subscriptions;
use crate::call::{DropLog, Flag, Secrets, States};
use crate::sync::RwLock;
use crate::wire::Change;

/// Carries changes to the subscribers of this process, and of its replicas.
pub(super) trait Relay: Send + Sync {
    fn announce(&self, change: Change);
}

pub(crate) struct SharedState {
    pub registry: Arc<RwLock<Registry>>,
    pub states: States,
    pub secrets: Secrets,
    pub drops: DropLog,
    pub subscriptions: Arc<Subscriptions>,
    pub(super) relay: RwLock<Option<Arc<dyn Relay>>>,
    pub shutdown: Flag,
}

impl Default for SharedState {
    fn default() -> Self {
        let (registry, states, secrets, drops, relay, shutdown) = Default::default();
        let subscriptions = Arc::new(Subscriptions::new(Arc::clone(&registry)));
        Self { registry, states, secrets, drops, subscriptions, relay, shutdown }
    }
}

impl SharedState {
    pub fn announce(&self, change: Change) {
        let relay = self.relay.read().clone();
        match relay {
            Some(relay) => relay.announce(change),
            None => self.subscriptions.announce(&change),
        }
    }
}

/// Held by a server and by whatever serves it, but not by a handle. The user's values are dropped
/// with the last of these, since one that holds a handle would otherwise keep itself alive.
#[derive(Default)]
pub(crate) struct Owner(pub Arc<SharedState>);

impl Drop for Owner {
    fn drop(&mut self) {
        let handlers = std::mem::take(&mut *self.0.registry.write());
        drop(handlers);
        self.0.states.clear();
    }
}
