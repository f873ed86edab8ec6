//! Parts of a progress bar that fill side by side.

use std::sync::Arc;

use super::drops::DropReason;
use crate::sync::Mutex;

/// The bar that some parts add up to.
pub(super) trait Whole: Send + Sync {
    fn fill(&self, percent: f64, message: Option<Arc<str>>) -> Result<(), DropReason>;
    fn is_given_up(&self) -> bool;
}

struct Split {
    whole: Box<dyn Whole>,
    weight: f64,
    /// Held while the sum is reported, so that sums arrive in the order in which they were made.
    tally: Mutex<Tally>,
}

struct Tally {
    /// How far each part is, from 0 to 1.
    shares: Vec<f64>,
    /// The sum of each share times its weight.
    filled: f64,
    unfinished: usize,
}

/// One part. Dropping it finishes it.
pub(super) struct Part {
    split: Arc<Split>,
    index: usize,
    weight: f64,
}

impl Part {
    pub fn all_of(whole: Box<dyn Whole>, mut weights: Vec<f64>) -> impl Iterator<Item = Self> {
        for weight in &mut weights {
            *weight = if weight.is_finite() { weight.max(0.0) } else { 0.0 };
        }
        if weights.iter().all(|weight| *weight == 0.0) {
            weights.fill(1.0);
        }
        let count = weights.len();
        let tally = Mutex::new(Tally { shares: vec![0.0; count], filled: 0.0, unfinished: count });
        let split = Arc::new(Split { whole, weight: weights.iter().sum(), tally });
        let part = move |(index, weight)| Self { split: split.clone(), index, weight };
        weights.into_iter().enumerate().map(part)
    }

    /// Moves this part to a share from 0 to 1, and the whole along with it.
    pub fn advance(
        &self,
        share: f64,
        message: Option<Arc<str>>,
        may_repeat: bool,
    ) -> Result<(), DropReason> {
        let mut tally = self.split.tally.lock();
        let before = tally.shares[self.index];
        if !(share > before || may_repeat && share == before) {
            return Err(DropReason::IllegalProgress);
        }
        tally.shares[self.index] = share;
        tally.filled += (share - before) * self.weight;
        tally.unfinished -= usize::from(before < 1.0 && share >= 1.0);
        // Rounding must not keep the sum from its end, nor carry it past.
        let percent = match tally.unfinished {
            0 => 100.0,
            _ => (tally.filled * 100.0 / self.split.weight).min(100.0),
        };
        self.split.whole.fill(percent, message)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // A handler that is stopped or panics drops its parts too, and has finished none by that.
        if !self.split.whole.is_given_up() && !std::thread::panicking() {
            // The handler reported nothing here, so there is no drop to count.
            let _ = self.advance(1.0, None, true);
        }
    }
}
