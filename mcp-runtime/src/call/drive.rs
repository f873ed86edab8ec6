//! Runs a handler until it ends or is stopped, and the work that a stop must not drop.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use super::{BoxFuture, Context, Exchange};
use crate::Error;

pub(crate) type Work<T> = BoxFuture<anyhow::Result<T>>;

pub(crate) enum Ending<T> {
    Returned(anyhow::Result<T>),
    Panicked,
    /// Whoever stopped it has seen to the response.
    Stopped,
}

impl<T> Ending<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Ending<U> {
        match self {
            Self::Returned(outcome) => Ending::Returned(outcome.map(convert)),
            Self::Panicked => Ending::Panicked,
            Self::Stopped => Ending::Stopped,
        }
    }
}

thread_local! {
    /// The request whose handler is running on this thread.
    static CURRENT: RefCell<Option<Arc<Exchange>>> = const { RefCell::new(None) };
}

#[inline]
pub(super) fn with_current<T>(read: impl FnOnce(&Arc<Exchange>) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.try_borrow().ok()?.as_ref().map(read)).ok()?
}

pub(crate) fn is_inside_handler() -> bool {
    with_current(|_| ()).is_some()
}

impl Exchange {
    /// Runs a piece of the handler on this thread, and catches its panic.
    fn enter<T>(self: &Arc<Self>, piece: impl FnOnce() -> T) -> std::thread::Result<T> {
        let outer = CURRENT.replace(Some(self.clone()));
        let outcome = catch_unwind(AssertUnwindSafe(piece));
        CURRENT.set(outer);
        outcome
    }

    /// Runs the work that `start` makes. Making it can run user code too, such as `Deserialize`.
    pub fn drive<T>(
        self: &Arc<Self>,
        start: impl FnOnce() -> Work<T>,
    ) -> impl Future<Output = Ending<T>> {
        let (mut start, mut work) = (Some(start), None);
        poll_fn(move |cx| {
            let ending = if self.is_droppable() {
                Ending::Stopped
            } else {
                self.is_being_polled.store(true, Relaxed);
                let polled = self.enter(|| {
                    if let Some(start) = start.take() {
                        work = Some(start());
                    }
                    work.as_mut().map_or(Poll::Pending, |work: &mut Work<T>| work.as_mut().poll(cx))
                });
                self.is_being_polled.store(false, Relaxed);
                match polled {
                    Ok(Poll::Ready(outcome)) => Ending::Returned(outcome),
                    Ok(Poll::Pending) if self.await_stop(cx.waker()) => return Poll::Pending,
                    Ok(Poll::Pending) => Ending::Stopped,
                    Err(_) => Ending::Panicked,
                }
            };
            let _ = self.enter(|| drop((start.take(), work.take())));
            Poll::Ready(if self.stopped.is_raised() { Ending::Stopped } else { ending })
        })
    }

    fn is_droppable(&self) -> bool {
        self.stopped.is_raised() && self.path.lock().anchors == 0
    }

    /// Asks to be woken by a stop. Returns `false` if the handler is to be dropped now.
    fn await_stop(&self, waker: &Waker) -> bool {
        let mut path = self.path.lock();
        path.driver = Some(waker.clone());
        !self.stopped.is_raised() || path.anchors > 0
    }
}

/// Marks work that cannot be stopped, for as long as it lives.
struct Unstoppable {
    exchange: Arc<Exchange>,
    is_anchor: bool,
    is_shield: bool,
}

impl Unstoppable {
    /// `None` if the work is part of a handler that is about to be dropped.
    fn begin(exchange: &Arc<Exchange>, is_shield: bool) -> Option<Self> {
        let is_anchor = with_current(|current| Arc::ptr_eq(current, exchange)) == Some(true);
        let mut path = exchange.path.lock();
        if (path.interrupted || exchange.stopped.is_raised()) && is_anchor && path.anchors == 0 {
            return None;
        }
        path.unstoppable += 1;
        path.anchors += u32::from(is_anchor);
        if is_shield {
            exchange.env().shielded.enter();
        }
        Some(Self { exchange: exchange.clone(), is_anchor, is_shield })
    }
}

impl Drop for Unstoppable {
    fn drop(&mut self) {
        let mut path = self.exchange.path.lock();
        path.unstoppable -= 1;
        path.anchors -= u32::from(self.is_anchor);
        drop(path);
        if self.is_shield {
            self.exchange.env().shielded.leave();
        }
    }
}

/// Runs a plain `fn`. Its request stays in flight until the thread is done, so that the limit on
/// requests also bounds the threads that cancelled calls leave behind.
pub(crate) fn on_blocking_thread<T: Send + 'static>(
    ctx: &Context,
    function: Box<dyn FnOnce() -> anyhow::Result<T> + Send>,
) -> Work<T> {
    let exchange = ctx.exchange.clone();
    Box::pin(async move {
        let _running = Unstoppable::begin(&exchange, false).ok_or_else(Error::cancelled)?;
        let span = tracing::Span::current();
        let thread = tokio::task::spawn_blocking(move || {
            if exchange.stopped.is_raised() {
                return Ok(Err(Error::cancelled().into()));
            }
            span.in_scope(|| exchange.enter(function))
        });
        thread.await?.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

impl Context {
    /// Whether the request was cancelled, timed out, or was cut short by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        self.exchange.stopped.is_raised()
    }

    /// Lets blocking code stop with `?`.
    ///
    /// # Errors
    /// If [`is_cancelled`](Self::is_cancelled).
    pub fn check_cancelled(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled), for work that the handler has spawned.
    /// After a normal return it never resolves.
    pub async fn cancelled(&self) {
        self.exchange.stopped.raised().await;
    }

    /// Runs work that must finish once it has begun, such as a payment.
    ///
    /// A cancellation or timeout that comes meanwhile takes effect when the work is done, though
    /// nothing more is sent from that moment. One that came before keeps the work from starting.
    ///
    /// ```
    /// /// Replace a file.
    /// #[mcp::tool(destructive)]
    /// async fn save(path: &str, text: &str, ctx: mcp::Context) -> std::io::Result<()> {
    ///     ctx.shield(async {
    ///         let draft = format!("{path}.draft");
    ///         tokio::fs::write(&draft, text).await?;
    ///         tokio::fs::rename(&draft, path).await
    ///     })
    ///     .await
    /// }
    /// ```
    pub async fn shield<F: IntoFuture>(&self, work: F) -> F::Output {
        let _running = poll_fn(|cx| match Unstoppable::begin(&self.exchange, true) {
            Some(running) => Poll::Ready(running),
            None => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        })
        .await;
        work.await
    }
}
