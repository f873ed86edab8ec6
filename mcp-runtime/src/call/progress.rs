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
use super::split::{Part, Whole};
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
        if let Err(reason) = self.advance(done, total, message.map(Arc::from), false) {
            self.exchange.count_drop(notifications::PROGRESS, reason);
        }
    }

    /// Carries a report through this context's phase and part to the request's bar.
    pub(crate) fn advance(
        &self,
        done: f64,
        total: Option<f64>,
        message: Option<Arc<str>>,
        may_repeat: bool,
    ) -> Result<(), DropReason> {
        let scope = self.scope.as_deref();
        let (phase, part) = scope.map_or((None, None), |s| (s.phase.as_ref(), s.part.as_ref()));
        let (mut report, mut may_repeat) = (Report { done, total, message }, may_repeat);
        if phase.is_some() || part.is_some() {
            let mut share = Phase::share(done, total);
            // One phase begins where the last one ended, and that is no mistake of the handler's.
            may_repeat |= share <= 0.0 || share > 1.0;
            if let Some(phase) = phase {
                let message = report.message.or_else(|| Some(phase.name.clone()));
                report = Report { done: phase.at(share), total: Some(100.0), message };
                share = report.done / 100.0;
            }
            if let Some(part) = part {
                return part.advance(share.clamp(0.0, 1.0), report.message, may_repeat);
            }
        }
        // Parts and counters come here unheard too, since a task may hear their sums later.
        if !self.exchange.wants_progress.load(Relaxed) {
            return Ok(());
        }
        let limits = self.exchange.host().limits();
        offer(&self.exchange, report, may_repeat, (limits.progress_step, limits.progress_interval))
    }

    /// Passes on another server's report, which that has merged as it saw fit.
    #[allow(dead_code, reason = "only a gateway has those")]
    pub(crate) fn relay_progress(&self, done: f64, total: Option<f64>, message: Option<&str>) {
        if self.exchange.wants_progress.load(Relaxed) {
            let mut message = message.map(String::from);
            message.iter_mut().for_each(|text| self.exchange.mask().text(text));
            let report = Report { done, total, message: message.map(Arc::from) };
            if let Err(reason) = offer(&self.exchange, report, true, (0.0, Duration::ZERO)) {
                self.exchange.count_drop(notifications::PROGRESS, reason);
            }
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

    /// A context for each weight. They fill side by side, and add up to this context's bar on the
    /// scale from 0 to 100. Parts and phases nest in each other.
    ///
    /// A part counts as finished once it is dropped, with its clones and all that was made from it.
    /// A weight that is negative or not finite counts as 0, and if all do, the parts are equal.
    ///
    /// ```
    /// # let ctx = mcp::Context::detached();
    /// let mut parts = ctx.split([3, 1]);
    /// parts[0].report_progress(1, 3); // 25 of 100
    /// parts.pop(); // 50 of 100
    /// ```
    pub fn split(&self, weights: impl IntoIterator<Item = impl Amount>) -> Vec<Self> {
        self.parts(weights.into_iter().map(|weight| weight.to_f64()).collect())
    }

    fn parts(&self, weights: Vec<f64>) -> Vec<Self> {
        let enter =
            |part| self.narrowed(|scope| (scope.phase, scope.part) = (None, Some(Arc::new(part))));
        Part::all_of(Box::new(self.clone()), weights).map(enter).collect()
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

impl Whole for Context {
    /// A part with little or no weight moves without moving the whole, so the sum may repeat.
    fn fill(&self, percent: f64, message: Option<Arc<str>>) -> Result<(), DropReason> {
        self.advance(percent, Some(100.0), message, true)
    }

    fn is_given_up(&self) -> bool {
        self.is_cancelled()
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

fn offer(
    exchange: &Arc<Exchange>,
    report: Report,
    may_repeat: bool,
    (step, interval): (f64, Duration),
) -> Result<(), DropReason> {
    let limits = exchange.host().limits();
    let mut path = exchange.path.lock();
    if !path.is_open() {
        return Err(DropReason::RequestEnded);
    }
    let meter = path.meter.get_or_insert_default();
    if may_repeat && meter.latest() == Some(report.done) {
        return Ok(());
    }
    let due = match meter.offer(report, step, interval) {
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
