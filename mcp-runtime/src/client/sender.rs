//! Sends the messages that get no response: notifications, and replies to the server's requests.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::time::timeout;

use super::known_server::KnownServer;
use super::standstill::Standstill;
use super::transport::{Outgoing, Transport, TransportError};
use crate::error::Error;
use crate::json::Object;
use crate::jsonrpc;
use crate::wire::client::cancellation_params;
use crate::wire::notifications::CANCELLED;

/// A message that no caller waits for is given up after this long.
const SENDING_TIME: Duration = Duration::from_secs(30);
/// A closing client waits no longer than this for its cancellations to go out.
pub(super) const PARTING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Sender {
    transport: Arc<dyn Transport>,
    server: Arc<KnownServer>,
    runtime: Handle,
    standstill: Arc<Standstill>,
    /// Read-locked by each message that must still go out before the connection is closed.
    parting: Arc<RwLock<()>>,
}

impl Sender {
    pub fn new(transport: Arc<dyn Transport>, server: Arc<KnownServer>, runtime: Handle) -> Self {
        Self {
            standstill: transport.standstill(),
            transport,
            server,
            runtime,
            parting: Arc::default(),
        }
    }

    pub async fn notify(&self, method: &str, params: &Object) -> Result<(), TransportError> {
        self.server.has_unconfirmed_notification.store(true, Relaxed);
        let body = jsonrpc::encode_call(None, method, params);
        self.transport.send(Outgoing::new(body, method, self.server.revision())).await
    }

    pub async fn reply(&self, body: Vec<u8>) -> Result<(), Error> {
        let sending = self.transport.send(Outgoing::new(body, "", self.server.revision()));
        let outcome = self.standstill.timeout(SENDING_TIME, sending).await;
        Ok(outcome.ok_or_else(|| Error::connection("the server does not read it"))??)
    }

    /// Replies without waiting. `held` is dropped when the reply has been sent or given up.
    pub fn reply_soon(&self, body: Vec<u8>, held: impl Send + 'static) {
        let sender = self.clone();
        self.start(async move {
            let _ = sender.reply(body).await;
            drop(held);
        });
    }

    /// Tells the server, without waiting, that a request's response is no longer wanted.
    pub fn cancel_soon(&self, id: u64) {
        let sender = self.clone();
        let delay = self.delay_close().filter(|_| !self.transport.capabilities().keeps_order);
        self.start(async move {
            let _ = timeout(SENDING_TIME, sender.notify(CANCELLED, &cancellation_params(id))).await;
            drop(delay);
        });
    }

    /// Where order is kept, the first poll happens here, to queue the message before any later one.
    fn start(&self, sending: impl Future<Output = ()> + Send + 'static) {
        let (mut sending, _runtime) = (Box::pin(sending), self.runtime.enter());
        let is_sent = self.transport.capabilities().keeps_order
            && sending.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        if !is_sent {
            self.runtime.spawn(sending);
        }
    }

    /// Makes [`Self::flush`] wait until the guard is dropped. `None` if it has already begun.
    pub fn delay_close(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.parting.clone().try_read_owned().ok()
    }

    /// Waits for the cancellations that are on their way.
    pub async fn flush(&self) {
        let _ = timeout(PARTING_TIME, self.parting.write()).await;
    }
}
