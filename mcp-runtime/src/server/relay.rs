//! Carries a server's changes to its listeners by way of its backend, and so to those of its
//! replicas.

use std::sync::Arc;

use super::backend::{Backend, Event};
use super::handle::Hub;
use crate::sync::RwLock;
use crate::wire::Change;

/// Empty until the server starts.
#[derive(Default)]
pub(super) struct Relay(RwLock<Option<Arc<dyn Backend>>>);

impl Relay {
    /// Each clone of a server opens a backend, but they all have one audience, which would hear a
    /// change once from each. So only the first is used, or the first that is shared.
    pub fn offer(hub: &Arc<Hub>, backend: &Arc<dyn Backend>) {
        let mut chosen = hub.relay.0.write();
        if chosen.as_ref().is_some_and(|chosen| chosen.is_shared() || !backend.is_shared()) {
            return;
        }
        let hub = Arc::downgrade(hub);
        backend.subscribe(Box::new(move |event| match (hub.upgrade(), event) {
            (Some(hub), Event::Changed(change)) => hub.subscriptions.announce(change),
            (Some(hub), Event::Missed) => hub.subscriptions.announce_everything(),
            (None, _) | (_, Event::Task(_)) => {}
        }));
        *chosen = Some(backend.clone());
    }

    /// Before the server has started nobody listens, and so nobody is told.
    pub fn announce(&self, change: Change) {
        let chosen = self.0.read().clone();
        chosen.inspect(|backend| backend.publish(Event::Changed(change)));
    }
}
