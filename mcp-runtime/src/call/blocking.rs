//! Runs a plain `fn`, which may block: on a thread of its own, or as an errand of the thread that read it.
//!
//! Two hand-offs between threads cost several times a quick call. An errand saves them, and runs
//! outside its request's future, so that another thread can go on polling that if the errand stalls.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::driver::{Running, Work, enter};
use super::exchange::Exchange;
use crate::error::Error;

/// Above this, the hand-offs hardly matter, and running on several cores does.
const QUICK: Duration = Duration::from_micros(100);
const QUICK_CALLS_FOR_TRUST: u8 = 3;

pub(crate) type Errand = Box<dyn FnOnce() + Send>;

thread_local! {
    static TAKES_ERRAND: Cell<bool> = const { Cell::new(false) };
    static ERRAND: Cell<Option<Errand>> = const { Cell::new(None) };
}

/// Polls a request, and gives the plain function that it now waits for the caller to run.
pub(crate) fn offering_errand<T>(poll: impl FnOnce() -> T) -> (T, Option<Errand>) {
    TAKES_ERRAND.set(true);
    let polled = poll();
    let is_asked = !TAKES_ERRAND.replace(false);
    (polled, if is_asked { ERRAND.take() } else { None })
}

/// How many of a function's latest calls were quick.
#[derive(Default)]
pub(crate) struct Quickness(AtomicU8);

impl Quickness {
    /// The count is held back while an errand runs. So one that stalls is the only one, and the calls
    /// behind it get threads of their own.
    fn earns_errand(&self) -> bool {
        self.0.compare_exchange(QUICK_CALLS_FOR_TRUST, 0, Relaxed, Relaxed).is_ok()
    }

    fn note(&self, time: Duration, was_errand: bool) {
        let count = match (time < QUICK, was_errand) {
            (false, _) => 0,
            (true, true) => QUICK_CALLS_FOR_TRUST,
            (true, false) => (self.0.load(Relaxed) + 1).min(QUICK_CALLS_FOR_TRUST),
        };
        self.0.store(count, Relaxed);
    }
}

/// Its request stays in flight until the function is done, so that the limit on requests also bounds
/// the threads that cancelled calls leave behind.
pub(crate) fn run_blocking<T: Send + 'static>(
    exchange: Arc<Exchange>,
    quickness: Arc<Quickness>,
    function: Box<dyn FnOnce() -> anyhow::Result<T> + Send>,
) -> Work<T> {
    Box::pin(async move {
        let _place = exchange.host().in_flight().blocking_calls.0.acquire().await?;
        let _running = Running::begin(&exchange, false).await;
        let (span, exchange, (sender, outcome)) =
            (tracing::Span::current(), exchange.clone(), oneshot::channel());
        let is_errand = TAKES_ERRAND.replace(false) && quickness.earns_errand();
        let errand: Errand = Box::new(move || {
            if exchange.stopped.is_raised() {
                return;
            }
            let started = Instant::now();
            let outcome = span.in_scope(|| enter(&exchange, true, function));
            quickness.note(started.elapsed(), is_errand);
            let _ = sender.send(outcome);
        });
        match is_errand {
            true => ERRAND.set(Some(errand)),
            false => drop(tokio::task::spawn_blocking(errand)),
        }
        outcome.await.map_err(|_| Error::cancelled())?.unwrap_or_else(|panic| resume_unwind(panic))
    })
}
