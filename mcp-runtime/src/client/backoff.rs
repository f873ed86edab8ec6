//! The pause before another attempt at something that should last, such as a stream or a child.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Waits ever longer between attempts, until one has lasted.
pub(crate) struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(30);

    pub fn new() -> Self {
        Self(Self::FIRST)
    }

    pub async fn wait(&mut self, last_attempt: Instant) {
        if last_attempt.elapsed() > self.0.max(Duration::from_secs(5)) {
            self.0 = Self::FIRST;
        }
        sleep(self.0).await;
        self.0 = (self.0 * 2).min(Self::LONGEST);
    }
}
