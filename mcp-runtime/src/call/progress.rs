//! Reporting progress: the methods of `Context`, and their way onto the request's path.

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::amount::{Amount, Total};
use super::meter::{Report, Verdict};
use super::phase::Phase;
use super::{Context, Delivery, DropReason, Exchange, Urgency};
use crate::wire::notifications;

impl Context {
    /// Reports how far the work is. `total` may be `None`.
    ///
    /// Report as often as is convenient. The first report, each advance of 5% and the total go at
    /// once; smaller steps are merged, and the latest goes within a second or before the result.
    /// A report that is not finite or does not rise is dropped and counted. Nothing is sent unless
    /// the client asked for progress.
    #[inline]
    pub fn report_progress(&self, done: impl Amount, total: impl Total) -> Delivery {
        if self.exchange.wants_progress.load(Relaxed) {
            self.report(done.to_f64(), total.to_total(), None);
        }
        Delivery::DONE
    }

    /// Reports how far the work is, and what is being done.
    #[inline]
    pub fn report_progress_with(
        &self,
        done: impl Amount,
        total: impl Total,
        message: impl Display,
    ) -> Delivery {
        if self.exchange.wants_progress.load(Relaxed) {
            self.report(done.to_f64(), total.to_total(), Some(message.to_string()));
        }
        Delivery::DONE
    }

    pub(crate) fn report(&self, done: f64, total: Option<f64>, mut message: Option<String>) {
        if let Some(text) = &mut message {
            self.exchange.mask().text(text);
        }
        let message = message.map(Arc::from);
        let outcome = match self.scope.as_ref().and_then(|scope| scope.phase.as_ref()) {
            None => offer(&self.exchange, Report { done, total, message }, false),
            Some(phase) => {
                let share = Phase::share(done, total);
                let message = message.or_else(|| Some(phase.name.clone()));
                // One phase begins where the last one ended, and that is no mistake of the handler's.
                let may_repeat = share <= 0.0 || share > 1.0;
                offer(
                    &self.exchange,
                    Report { done: phase.at(share), total: Some(100.0), message },
                    may_repeat,
                )
            }
        };
        if let Err(reason) = outcome {
            self.exchange.host().drops().outbound(notifications::PROGRESS, reason);
        }
    }

    /// Iterates, and reports each item once it is finished, which is when the next is asked for.
    /// The total is known if the iterator knows its exact length.
    ///
    /// ```
    /// # let ctx = mcp::Context::detached();
    /// for name in ctx.track(["a.txt", "b.txt"]) {
    ///     ctx.info(format_args!("Reading {name}"));
    /// }
    /// ```
    pub fn track<I: IntoIterator>(&self, items: I) -> Track<I::IntoIter> {
        let items = items.into_iter();
        let (least, most) = items.size_hint();
        let total = most.filter(|most| *most == least).map(|total| total as u64);
        Track { ctx: self.clone(), items, total, finished: 0, is_lent: false }
    }

    /// A context whose reports fill a part of the scale from 0 to 100. Phases nest.
    ///
    /// The name is logged at `info`, and is the message of the phase's reports.
    ///
    /// ```
    /// # let ctx = mcp::Context::detached();
    /// let parsing = ctx.phase("Parsing", 25..50);
    /// parsing.report_progress(1, 5); // 30 of 100
    /// ```
    pub fn phase(&self, name: impl Display, range: Range<impl Amount>) -> Self {
        self.enter_phase(name.to_string(), range.start.to_f64(), range.end.to_f64())
    }

    fn enter_phase(&self, mut name: String, start: f64, end: f64) -> Self {
        self.exchange.mask().text(&mut name);
        self.info(&name);
        self.narrowed(|scope| {
            let whole =
                scope.phase.take().unwrap_or(Phase { name: "".into(), start: 0.0, end: 100.0 });
            let at = |percent: f64| {
                whole.start + (whole.end - whole.start) * percent.clamp(0.0, 100.0) / 100.0
            };
            scope.phase = Some(Phase { name: name.into(), start: at(start), end: at(end) });
        })
    }

    /// Awaits `work`, and repeats the latest progress every `period` meanwhile, so that a client
    /// whose timeout is reset by progress keeps waiting.
    ///
    /// Each beat adds a negligible step, because progress must rise. Beats never reach the total,
    /// so none are sent once it has been reported.
    pub async fn heartbeat<F: IntoFuture>(&self, period: Duration, work: F) -> F::Output {
        let mut work = std::pin::pin!(work.into_future());
        loop {
            tokio::select! {
                biased;
                output = &mut work => return output,
                () = tokio::time::sleep(period.max(Duration::from_millis(1))) => beat(&self.exchange),
            }
        }
    }
}

/// The iterator of [`Context::track`].
#[derive(Debug)]
#[must_use = "iterators report nothing unless they are consumed"]
pub struct Track<I> {
    ctx: Context,
    items: I,
    total: Option<u64>,
    finished: u64,
    /// An item has been handed out and not yet reported.
    is_lent: bool,
}

impl<I: Iterator> Iterator for Track<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        if self.is_lent {
            self.finished += 1;
            self.ctx.report_progress(self.finished, self.total);
        }
        let item = self.items.next();
        self.is_lent = item.is_some();
        item
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

fn offer(exchange: &Arc<Exchange>, report: Report, may_repeat: bool) -> Result<(), DropReason> {
    let limits = exchange.host().limits();
    let mut path = exchange.path.lock();
    if !path.is_open() {
        return Err(DropReason::RequestEnded);
    }
    let meter = path.meter.get_or_insert_default();
    if may_repeat && meter.latest() == Some(report.done) {
        return Ok(());
    }
    let due = match meter.offer(report, limits.progress_step, limits.progress_interval) {
        Verdict::Illegal => return Err(DropReason::IllegalProgress),
        Verdict::SendAt(due) => due,
        Verdict::Send if path.flush_progress(&exchange.meta, Urgency::Ordinary) => {
            Instant::now() + limits.progress_interval
        }
        Verdict::Send | Verdict::Merged => return Ok(()),
    };
    if !std::mem::replace(&mut path.meter.get_or_insert_default().has_timer, true) {
        drop(path);
        exchange.host().spawn(flush_at(Arc::downgrade(exchange), due));
    }
    Ok(())
}

/// Sends the report that is held back, and tries again for as long as there is no room.
async fn flush_at(exchange: Weak<Exchange>, mut due: Instant) {
    loop {
        tokio::time::sleep_until(due).await;
        let Some(exchange) = exchange.upgrade() else { return };
        let mut path = exchange.path.lock();
        let is_held = path.is_open() && path.flush_progress(&exchange.meta, Urgency::Ordinary);
        path.meter.get_or_insert_default().has_timer = is_held;
        if !is_held {
            return;
        }
        let interval = exchange.host().limits().progress_interval;
        due = Instant::now() + interval.max(Duration::from_millis(10));
    }
}

fn beat(exchange: &Exchange) {
    let mut path = exchange.path.lock();
    if exchange.wants_progress.load(Relaxed) && path.is_open() {
        path.beat(&exchange.meta);
    }
}

/// Repeats the latest progress from now on, for as long as a client waits for the response.
pub(crate) async fn keep_beating(exchange: Weak<Exchange>, period: Duration) {
    while let Some(exchange) = exchange.upgrade().filter(|e| e.path.lock().channel().is_ok()) {
        beat(&exchange);
        drop(exchange);
        tokio::time::sleep(period.max(Duration::from_millis(1))).await;
    }
}
