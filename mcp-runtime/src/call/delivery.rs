use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::driver::with_current;
use super::{BoxFuture, DropReason, Exchange, Urgency, with_buffer};
use crate::wire::notifications;

/// A message that has been queued. Awaiting it is optional.
///
/// Awaiting adds two things. If the client has fallen far behind, it waits for room rather than
/// lose the message. And it is a point at which a cancellation or timeout can stop the handler.
pub struct Delivery(Option<Box<Held>>);

/// A message for which there was no room. It is lost, and counted, if it is dropped unsent.
struct Held {
    exchange: Arc<Exchange>,
    method: String,
    message: Vec<u8>,
    urgency: Urgency,
    outcome: Result<(), DropReason>,
}

impl Drop for Held {
    fn drop(&mut self) {
        let Err(mut reason) = self.outcome else { return };
        let mut path = self.exchange.path.lock();
        if !path.is_open() {
            reason = DropReason::RequestEnded;
        }
        path.lost_logs += u64::from(self.method == notifications::LOG);
        drop(path);
        self.exchange.count_drop(&self.method, reason);
    }
}

impl Delivery {
    pub(crate) const DONE: Self = Self(None);

    /// Queues the notification that `write` encodes.
    pub(super) fn queue(
        exchange: &Arc<Exchange>,
        method: &str,
        urgency: Urgency,
        write: &dyn Fn(&mut Vec<u8>),
    ) -> Delivery {
        with_buffer(|out| {
            write(out);
            match exchange.push(out, urgency) {
                Ok(()) => Delivery::DONE,
                outcome @ Err(DropReason::QueueFull) => {
                    let (exchange, method, message) =
                        (exchange.clone(), method.into(), out.clone());
                    Delivery(Some(Box::new(Held { exchange, method, message, urgency, outcome })))
                }
                // The logs of a task are meant for `tracing` alone.
                Err(_) if method == notifications::LOG && exchange.is_task() => Delivery::DONE,
                Err(reason) => {
                    exchange.count_drop(method, reason);
                    Delivery::DONE
                }
            }
        })
    }
}

impl IntoFuture for Delivery {
    type Output = ();
    type IntoFuture = Delivering;

    #[inline]
    fn into_future(self) -> Delivering {
        let waiting = self.0.map(|mut held| -> BoxFuture<()> {
            Box::pin(
                async move { held.outcome = held.exchange.send(&held.message, held.urgency).await },
            )
        });
        Delivering { waiting, has_yielded: false }
    }
}

/// The future of an awaited [`Delivery`].
pub struct Delivering {
    waiting: Option<BoxFuture<()>>,
    has_yielded: bool,
}

impl Future for Delivering {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(waiting) = &mut self.waiting {
            ready!(waiting.as_mut().poll(cx));
            self.waiting = None;
        }
        // One yield is enough: a stopped handler is dropped at it, and shielded work goes on.
        match with_current(|exchange| {
            exchange.stopped.is_raised() || exchange.session.has_one_thread
        }) {
            Some(true) if !self.has_yielded => {
                self.has_yielded = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            _ => tokio::task::coop::poll_proceed(cx).map(|budget| budget.made_progress()),
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("queued", &self.0.is_none()).finish()
    }
}

impl fmt::Debug for Delivering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivering").finish_non_exhaustive()
    }
}
