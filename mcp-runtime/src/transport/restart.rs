//! A client's transport to a child that is started again when it dies.

use std::sync::Arc;

use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::child_process::{ChildOptions, ChildProcess};
use super::pipe::{self, Pipe};
use crate::call::{BoxFuture, Flag, until};
use crate::client::backoff::Backoff;
use crate::client::transport::{
    BorrowedFuture, EventSink, Outgoing, OutgoingRequest, Sending, Transport,
    TransportCapabilities, TransportError, TransportEvent,
};
use crate::error::Error;
use crate::model::Revision;
use crate::sync::Mutex;
use crate::wire::Method;

/// To the client, the death of a child is the end of a session: it greets the next one, and sends
/// that only what the last never got.
pub(super) struct Restarting {
    command: Arc<Mutex<Command>>,
    link: Mutex<Link>,
    link_changed: Notify,
    /// Raised after the first handshake. A child that never worked is not started again.
    pub has_worked: Flag,
    closing: Flag,
    finished: Flag,
}

#[derive(Clone)]
enum Link {
    Down,
    Ungreeted(Arc<Pipe>),
    Up(Arc<Pipe>),
}

impl Restarting {
    pub fn new(pipe: Arc<Pipe>, command: Arc<Mutex<Command>>) -> Arc<Self> {
        let (link_changed, has_worked, closing, finished) = Default::default();
        Arc::new(Self {
            command,
            link: Mutex::new(Link::Up(pipe)),
            link_changed,
            has_worked,
            closing,
            finished,
        })
    }

    pub async fn keep_running(
        self: Arc<Self>,
        first: ChildProcess,
        options: ChildOptions,
        events: Arc<dyn EventSink>,
    ) {
        let on_loss = |error: Error| {
            self.set(Link::Down);
            if !self.has_worked.is_raised() {
                return events.emit(TransportEvent::Closed(error));
            }
            tracing::warn!("will start the server again, after: {error}");
            events.emit(TransportEvent::Interrupted(error));
        };
        let (mut process, mut backoff) = (Ok(first), Backoff::new());
        loop {
            let started = Instant::now();
            match process {
                Ok(process) => {
                    let pipe = process.pipe.clone();
                    let close = async {
                        self.closing.raised().await;
                        drop(pipe.close());
                        std::future::pending().await
                    };
                    tokio::select! {
                        () = process.supervise(events.clone(), on_loss) => {}
                        () = close => {}
                    }
                }
                Err(error) => on_loss(error),
            }
            tokio::select! {
                biased;
                () = self.closing.raised() => return self.finished.raise(),
                () = backoff.wait(started) => {}
            }
            process = ChildProcess::spawn(&mut self.command.lock(), options);
            if let Ok(process) = &process {
                self.set(Link::Ungreeted(process.pipe.clone()));
            }
        }
    }

    fn set(&self, link: Link) {
        *self.link.lock() = link;
        self.link_changed.notify_waiters();
    }

    /// A greeting waits for the next child.
    async fn pipe_for(&self, method: &str) -> Result<Arc<Pipe>, TransportError> {
        if matches!(Method::named(method), Some(Method::Initialize | Method::Discover)) {
            until(&self.link_changed, || !matches!(*self.link.lock(), Link::Down)).await;
            let mut link = self.link.lock();
            if let Link::Ungreeted(pipe) = link.clone() {
                *link = Link::Up(pipe);
            }
        }
        match &*self.link.lock() {
            Link::Up(pipe) => Ok(pipe.clone()),
            Link::Down | Link::Ungreeted(_) => Err(TransportError::SessionEnded),
        }
    }
}

impl Transport for Restarting {
    fn capabilities(&self) -> TransportCapabilities {
        pipe::CAPABILITIES
    }

    fn send<'a>(&'a self, message: Outgoing<'a>) -> Sending<'a> {
        Box::pin(async move { self.pipe_for(message.method).await?.send(message).await })
    }

    fn request<'a>(
        &'a self,
        request: OutgoingRequest<'a>,
        events: &'a dyn EventSink,
    ) -> Sending<'a> {
        Box::pin(async move {
            self.pipe_for(request.message.method).await?.request(request, events).await
        })
    }

    fn close(self: Arc<Self>) -> BoxFuture<()> {
        self.closing.raise();
        Box::pin(async move { self.finished.raised().await })
    }

    /// The child's output is that stream, so its end has the client greet the next child at once.
    fn open_standing_stream<'a>(
        &'a self,
        _: Revision,
        _: &'a dyn EventSink,
    ) -> Sending<'a, Option<BorrowedFuture<'a, ()>>> {
        Box::pin(async move {
            let pipe = self.pipe_for("").await?;
            Ok(Some(Box::pin(async move { pipe.closing.raised().await }) as BorrowedFuture<'a, ()>))
        })
    }
}
