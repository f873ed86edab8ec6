//! One round trip: a request, and its response or its cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::Value;
use tokio::runtime::Handle;

use super::config::ClientConfig;
use super::known_server::KnownServer;
use super::pending::PendingRequests;
use super::sender::Sender;
use super::tracker::{Listeners, RequestTracker};
use super::transport::{
    Credentials, EventSink, Outgoing, OutgoingRequest, Transport, TransportError,
};
use crate::error::Error;
use crate::json::Object;
use crate::jsonrpc;
use crate::wire::{self, Method};

pub(super) struct Requester {
    pub config: Arc<ClientConfig>,
    pub server: Arc<KnownServer>,
    pub transport: Arc<dyn Transport>,
    /// Where the transport puts what it reads from a response stream.
    pub events: Arc<dyn EventSink>,
    pub pending: Arc<PendingRequests>,
    pub sender: Sender,
    pub runtime: Handle,
    pub last_id: AtomicU64,
}

impl Requester {
    /// Whether tools can want their arguments repeated in headers.
    pub fn sends_header_params(&self) -> bool {
        self.transport.capabilities().has_headers && !self.server.revision().has_sessions()
    }

    /// Begins a request that the program does not watch.
    pub fn track(&self, method: Method) -> Arc<RequestTracker> {
        self.track_operation(method, None, Listeners::default())
    }

    pub fn track_operation(
        &self,
        method: Method,
        subject: Option<String>,
        listeners: Listeners,
    ) -> Arc<RequestTracker> {
        RequestTracker::new(self.next_id(), method, subject, listeners, self.runtime.clone())
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// Sends the request once. It sets the client's own keys of `_meta` in `params`, in place of
    /// those of an earlier round trip, so that the arguments need never be copied.
    pub async fn round_trip(
        &self,
        tracker: &Arc<RequestTracker>,
        params: &mut Object,
        credentials: &mut Option<Credentials>,
    ) -> Result<Value, TransportError> {
        let (id, revision, method) = (self.next_id(), self.server.revision(), tracker.method);
        let (config, listeners) = (&self.config, &tracker.listeners);
        let hears_logs =
            config.on_log.is_some() || listeners.on_log.is_some() || listeners.tap.is_some();
        let level = Some(config.log_level).filter(|_| hears_logs && method != Method::Listen);
        wire::client::declare(params, revision, &config.info, &config.capabilities, level);
        if tracker.subject.is_some() {
            wire::client::ask_for_progress(params, id);
        }
        let header_params = wire::client::called_tool(method, params)
            .and_then(|name| self.server.header_params.lock().get(name).cloned())
            .unwrap_or_default();
        let body = jsonrpc::encode_call(Some(id), method.name(), params);
        let message = Outgoing { body, method: method.name(), revision };

        let mut response = self.pending.insert(id, tracker.clone())?;
        let notifies = self.notifies_cancel(method);
        let mut guard = CancelOnDrop { requester: self, id, notifies, credentials };
        let (header_params, credentials) = (&*header_params, &mut *guard.credentials);
        let request = OutgoingRequest { message, id, params, header_params, credentials };
        let failure = tokio::select! {
            biased;
            outcome = &mut response => {
                return Ok(outcome.map_err(|_| Error::connection("the connection has ended"))??);
            }
            Err(failure) = self.transport.request(request, &*self.events) => failure,
        };
        // After any other failure the server is known not to be working on the request.
        guard.notifies &= matches!(failure, TransportError::Failed(_));
        // The end of a response stream is a failure only if the response was not on it.
        Ok(response.try_recv().map_err(|_| failure)??)
    }

    /// Whether giving up a request takes `notifications/cancelled`. A modern server takes a
    /// disconnect for that, and one that is still being greeted may not know the notification.
    fn notifies_cancel(&self, method: Method) -> bool {
        let is_implied = self.transport.capabilities().signals_disconnect
            && !self.server.revision().has_sessions();
        !is_implied && !matches!(method, Method::Initialize | Method::Discover)
    }
}

/// Forgets a request that is dropped unanswered, and tells the server if it `notifies`.
struct CancelOnDrop<'a> {
    requester: &'a Requester,
    id: u64,
    notifies: bool,
    /// `None` while the transport waits for a token, when the server has nothing to cancel.
    credentials: &'a mut Option<Credentials>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if self.requester.pending.remove(self.id) && self.notifies && self.credentials.is_some() {
            self.requester.sender.cancel_soon(self.id);
        }
    }
}
