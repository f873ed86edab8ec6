//! Keeps the issuer's keys, and decides when to fetch them again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::denial::TokenFault;
use super::fetch::KeySource;
use super::key::Key;
use crate::sync::Mutex;

/// How long keys outlive their lifetime while the key server fails. A short outage there should
/// not be one here, but a withdrawn key must not be trusted for ever.
const OUTAGE_GRACE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub lifetime: Duration,
    /// From the end of one fetch to the start of the next.
    pub interval: Duration,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { lifetime: Duration::from_secs(5 * 60), interval: Duration::from_secs(10) }
    }
}

pub(super) struct KeyCache {
    source: KeySource,
    known: Mutex<Known>,
    /// Held for the length of a fetch, so that there is one at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Default)]
struct Known {
    keys: Arc<[Key]>,
    fetched: Option<Instant>,
    attempted: Option<Instant>,
    attempts: u64,
    failing: bool,
}

impl Known {
    fn is_younger_than(&self, age: Duration) -> bool {
        self.fetched.is_some_and(|fetched| fetched.elapsed() < age)
    }

    fn usable_keys(&self, schedule: Schedule) -> &[Key] {
        let is_usable = self.is_younger_than(schedule.lifetime.saturating_add(OUTAGE_GRACE));
        if is_usable { &self.keys } else { &[] }
    }

    fn may_fetch(&self, schedule: Schedule) -> bool {
        self.attempted.is_none_or(|attempted| attempted.elapsed() >= schedule.interval)
    }
}

impl KeyCache {
    pub fn new(source: KeySource) -> Result<Self, String> {
        source
            .check()
            .map_err(|error| format!("cannot set up the client for the JWKS: {error:#}"))?;
        Ok(Self { source, known: Mutex::default(), turn: Arc::default() })
    }

    /// What `try_key` makes of the first key that it recognises. If there is none, the issuer may
    /// have a new key.
    pub async fn find<T>(
        self: &Arc<Self>,
        schedule: Schedule,
        fetch_limit: Duration,
        try_key: impl Fn(&Key) -> Option<T>,
    ) -> Result<T, TokenFault> {
        let before = self.known.lock().clone();
        let is_fresh = before.is_younger_than(schedule.lifetime);
        let tried = is_fresh || before.failing;
        if tried && let Some(found) = before.usable_keys(schedule).iter().find_map(&try_key) {
            // In an outage, callers with a known key do not wait for each further attempt.
            if !is_fresh && let Ok(turn) = Arc::clone(&self.turn).try_lock_owned() {
                self.start_fetch(turn, &before, schedule, fetch_limit);
            }
            return Ok(found);
        }

        let turn = Arc::clone(&self.turn).lock_owned().await;
        if let Some(fetch) = self.start_fetch(turn, &before, schedule, fetch_limit) {
            fetch.await.map_err(|_| TokenFault::Unavailable)?;
        }
        let after = self.known.lock().clone();
        let is_tried = tried && Arc::ptr_eq(&before.keys, &after.keys);
        let untried = if is_tried { &[] } else { after.usable_keys(schedule) };
        untried.iter().find_map(&try_key).ok_or(if after.failing {
            TokenFault::Unavailable
        } else {
            TokenFault::InvalidToken("the token is not signed with one of the issuer's keys")
        })
    }

    /// Starts a fetch, unless one has ended since `seen` or too recently. It is a task of its own,
    /// or a client could escape the interval by hanging up.
    fn start_fetch(
        self: &Arc<Self>,
        turn: OwnedMutexGuard<()>,
        seen: &Known,
        schedule: Schedule,
        limit: Duration,
    ) -> Option<tokio::task::JoinHandle<()>> {
        let is_due = self.known.lock().attempts == seen.attempts && seen.may_fetch(schedule);
        is_due.then(|| {
            let cache = Arc::clone(self);
            tokio::spawn(async move {
                cache.record(cache.source.fetch(limit).await);
                drop(turn);
            })
        })
    }

    fn record(&self, outcome: anyhow::Result<Vec<Key>>) {
        match &outcome {
            Ok(keys) if keys.is_empty() => {
                tracing::warn!(target: "mcp::auth", "the JWKS has no usable signing key");
            }
            Ok(_) => {}
            Err(error) => tracing::warn!(target: "mcp::auth", "cannot fetch the JWKS: {error:#}"),
        }
        let mut known = self.known.lock();
        known.attempted = Some(Instant::now());
        known.attempts += 1;
        known.failing = outcome.is_err();
        if let Ok(keys) = outcome {
            known.keys = keys.into();
            known.fetched = known.attempted;
        }
    }
}
