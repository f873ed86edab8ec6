//! What a server's clones, its handles and all that serve it share, from `Server::new` on.

use std::any::Any;
use std::sync::Arc;

use super::registry::Registry;
use super::shutdown::ShutdownHooks;
use super::subscriptions::Subscriptions;
use crate::call::{BoxFuture, DropLog, Flag, Secrets, States};
use crate::sync::{Mutex, RwLock};
use crate::wire::Change;

/// Carries changes to the subscribers of this process, and of its replicas.
pub(super) trait Relay: Send + Sync {
    fn announce(&self, change: Change);
}

/// Keeps definitions in the registry that come from elsewhere, as mounts do.
pub(crate) trait Source: Any + Send + Sync {
    /// Begins, unless it has. It goes on until it is dropped.
    fn start(&self, state: &Arc<SharedState>);
    /// Waits until its first definitions are in place, or it has given up on that for now.
    fn ready(&self) -> BoxFuture<()>;
    /// One with the same settings, which has not begun.
    fn fork(&self) -> Arc<dyn Source>;
}

pub(crate) struct SharedState {
    pub registry: Arc<RwLock<Registry>>,
    pub states: States,
    pub secrets: Secrets,
    pub drops: DropLog,
    pub subscriptions: Arc<Subscriptions>,
    pub(super) relay: RwLock<Option<Arc<dyn Relay>>>,
    pub shutdown: Flag,
    pub source: Mutex<Option<Arc<dyn Source>>>,
}

impl Default for SharedState {
    fn default() -> Self {
        Self::new(Registry::default())
    }
}

impl SharedState {
    fn new(registry: Registry) -> Self {
        let (states, secrets, drops, relay, shutdown, source) = Default::default();
        let registry = Arc::new(RwLock::new(registry));
        let subscriptions = Arc::new(Subscriptions::new(registry.clone()));
        Self { registry, states, secrets, drops, subscriptions, relay, shutdown, source }
    }

    pub(super) fn fork(&self) -> Self {
        let mut registry = self.registry.read().clone();
        registry.remove_forwarded();
        let source = Mutex::new(self.source.lock().as_ref().map(|source| source.fork()));
        Self {
            states: self.states.copy(),
            secrets: self.secrets.copy(),
            source,
            ..Self::new(registry)
        }
    }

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
pub(crate) struct Owner {
    pub state: Arc<SharedState>,
    pub shutdown_hooks: ShutdownHooks,
}

impl Drop for Owner {
    fn drop(&mut self) {
        drop(self.state.source.lock().take());
        let handlers = std::mem::take(&mut *self.state.registry.write());
        drop(handlers);
        self.state.states.clear();
    }
}
