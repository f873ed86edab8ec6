//! Decides how long to keep asking about work that runs on while its server cannot be reached.

use tokio::time::Instant;

use super::requester::Requester;
use crate::error::Error;

/// A run of failures that may pass, as after a replica's restart.
#[derive(Default)]
pub(super) struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// Gives the error back once failures have lasted for the client's `idle_timeout`, or the
    /// connection has ended for good.
    pub fn tolerate(&mut self, requester: &Requester, error: Error) -> Result<(), Error> {
        let is_lasting =
            self.since.is_some_and(|since| since.elapsed() > requester.config.idle_timeout);
        if is_lasting || requester.pending.closed.is_raised() {
            return Err(error);
        }
        if self.since.is_none() {
            tracing::warn!("will keep asking about a task or job, after: {error}");
            self.since = Some(Instant::now());
        }
        Ok(())
    }

    pub fn end(&mut self) {
        self.since = None;
    }
}
