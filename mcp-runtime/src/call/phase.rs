//! A part of a progress bar.

use std::sync::Arc;

/// A named stretch of the scale from 0 to 100.
#[derive(Clone)]
pub(super) struct Phase {
    pub name: Arc<str>,
    pub start: f64,
    pub end: f64,
}

impl Phase {
    /// Where a share of this phase lies. NaN stays NaN, to be refused later.
    pub fn at(&self, share: f64) -> f64 {
        if share >= 1.0 {
            self.end
        } else {
            self.start + (self.end - self.start) * share.clamp(0.0, 1.0)
        }
    }

    pub fn share(done: f64, total: Option<f64>) -> f64 {
        match total {
            _ if !done.is_finite() || total.is_some_and(|total| !total.is_finite()) => f64::NAN,
            Some(total) if total > 0.0 => done / total,
            Some(_) => 1.0,
            // Without a total the phase fills ever more slowly: half at 100, and never quite.
            None => done.max(0.0) / (done.max(0.0) + 100.0),
        }
    }
}
