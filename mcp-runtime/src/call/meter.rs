//! Decides which progress reports are sent, and when. It does no I/O.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::pace::Pace;

#[derive(Clone, Default)]
pub(crate) struct Report {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<Arc<str>>,
}

/// As in "Hashing, 412 of 900 (46%)".
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |amount: f64| (amount * 100.0).round() / 100.0;
        if let Some(message) = &self.message {
            write!(f, "{}, ", crate::json::excerpt(message).replace(char::is_control, " "))?;
        }
        let done = plain(self.done);
        match self.total.filter(|total| *total > 0.0) {
            Some(total) => {
                write!(f, "{done} of {} ({:.0}%)", plain(total), self.done / total * 100.0)
            }
            None => write!(f, "{done} done"),
        }
    }
}

pub(super) enum Verdict {
    Send,
    /// Held back, and someone must come back for it at this time.
    SendAt(Instant),
    /// Held back, and someone will come back for it.
    Merged,
    Illegal,
}

#[derive(Default)]
pub(super) struct Meter {
    /// The handler's last legal report.
    latest: Option<Report>,
    /// Whether `latest` has yet to be sent.
    is_pending: bool,
    /// The last value on the wire, which a heartbeat may have lifted past `latest`.
    sent: Option<(f64, Instant)>,
    /// The last of the handler's own values that was sent.
    sent_by_handler: Option<f64>,
    pub has_timer: bool,
    pace: Pace,
}

impl Meter {
    pub fn latest(&self) -> Option<f64> {
        self.latest.as_ref().map(|report| report.done)
    }

    /// The handler's last report, and the time that its work seems to have left.
    pub fn standing(&self) -> Option<(&Report, Option<Duration>)> {
        Some((self.latest.as_ref()?, self.pace.time_left()))
    }

    /// `step` is the share of the total that is sent at once.
    pub fn offer(&mut self, report: Report, step: f64, interval: Duration) -> Verdict {
        let Report { done, total, .. } = report;
        if !done.is_finite()
            || total.is_some_and(|t| !t.is_finite())
            || self.latest().is_some_and(|last| done <= last)
        {
            return Verdict::Illegal;
        }
        (self.latest, self.is_pending) = (Some(report), true);
        let (Some(last), Some((_, at))) = (self.sent_by_handler, self.sent) else {
            return Verdict::Send;
        };
        // The margin keeps rounding from turning an advance of exactly one step into less.
        let is_notable = |total: f64| {
            total > 0.0 && done - last >= total * step * (1.0 - 1e-9)
                || last < total && total <= done
        };
        if total.is_some_and(is_notable) {
            Verdict::Send
        } else if self.has_timer {
            Verdict::Merged
        } else if at.elapsed() >= interval {
            Verdict::Send
        } else {
            Verdict::SendAt(at + interval)
        }
    }

    /// Lets `send` try the report that is held back. Returns whether one is still held back.
    pub fn flush(&mut self, send: impl FnOnce(&Report, &Pace) -> bool) -> bool {
        let Some(latest) = self.latest.as_ref().filter(|_| self.is_pending) else { return false };
        let (done, lifted) = (latest.done, self.above_sent(latest));
        self.pace.note(done, latest.total);
        if lifted.as_ref().is_none_or(|report| send(report, &self.pace)) {
            self.sent = lifted.map(|report| (report.done, Instant::now())).or(self.sent);
            (self.sent_by_handler, self.is_pending) = (Some(done), false);
        }
        self.is_pending
    }

    /// Lets `send` try a heartbeat, or the report that is held back if there is one.
    pub fn beat(&mut self, send: impl FnOnce(&Report, &Pace) -> bool) {
        if self.is_pending {
            self.flush(send);
            return;
        }
        let mut beat = self.latest.clone().unwrap_or_default();
        beat.done = just_above(self.sent.map_or(0.0, |(sent, _)| sent));
        // The total itself is left for the handler to report.
        if beat.done.is_finite()
            && beat.total.is_none_or(|total| beat.done < total)
            && send(&beat, &self.pace)
        {
            self.sent = Some((beat.done, Instant::now()));
        }
    }

    /// The report, lifted past any heartbeats so that progress still rises.
    fn above_sent(&self, report: &Report) -> Option<Report> {
        let Some((sent, _)) = self.sent.filter(|(sent, _)| report.done <= *sent) else {
            return Some(report.clone());
        };
        let done = just_above(sent);
        report.total.is_none_or(|total| done <= total).then(|| Report { done, ..report.clone() })
    }

    pub fn sent_within(&self, period: Duration) -> bool {
        self.sent.is_some_and(|(_, at)| at.elapsed() < period)
    }
}

/// Too little to show, and enough to survive a JSON parser that rounds carelessly.
fn just_above(value: f64) -> f64 {
    value + (value.abs() * 1e-14).max(1e-9)
}
