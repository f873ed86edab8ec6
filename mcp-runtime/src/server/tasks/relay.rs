//! Carries a server's changes to its listeners by way of its backend, and so to those of its
//! replicas.

use std::sync::Arc;

use crate::server::backend::{Backend, Event};
use crate::server::state::{Relay, SharedState};
use crate::wire::Change;

struct ThroughBackend(Arc<dyn Backend>);

impl Relay for ThroughBackend {
    fn announce(&self, change: Change) {
        self.0.publish(Event::Changed(change));
    }
}

/// Each clone of a server opens a backend, but they all have the same listeners, which would hear a
/// change once from each. So only the first that reaches replicas is used.
pub(super) fn offer(state: &SharedState, backend: &Arc<dyn Backend>) {
    let mut relay = state.relay.write();
    if relay.is_some() || !backend.is_shared() {
        return;
    }
    let subscriptions = Arc::downgrade(&state.subscriptions);
    backend.subscribe(Box::new(move |event| match (subscriptions.upgrade(), event) {
        (Some(subscriptions), Event::Changed(change)) => subscriptions.announce(change),
        (Some(subscriptions), Event::Missed) => subscriptions.announce_everything(),
        (None, _) | (_, Event::Task(_)) => {}
    }));
    *relay = Some(Arc::new(ThroughBackend(backend.clone())));
}
