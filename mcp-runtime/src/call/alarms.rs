//! Starts work after a delay, unless it is called off first.
//!
//! Most alarms are called off, as a timeout is. So setting one costs only an entry in a table, and
//! one task sleeps for all of them. It fires even while the handler computes without yielding.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::signal::{BoxFuture, share_worker, spawn_on};
use crate::sync::Mutex;

/// Bounded by the requests in flight, each of which sets at most three.
#[derive(Default)]
pub(crate) struct Alarms(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    by_time: BTreeMap<(Instant, u64), BoxFuture<()>>,
    last_number: u64,
    /// The task that sleeps, and until when. No alarm is due before that.
    sleeper: Option<(Instant, AbortHandle)>,
}

/// Calls the work off when it is dropped, unless that has begun.
pub(crate) struct Alarm(Arc<Mutex<Table>>, (Instant, u64));

impl Alarms {
    /// `None` if the delay is too long for a clock.
    pub(super) fn set(
        &self,
        runtime: &Handle,
        delay: Duration,
        work: BoxFuture<()>,
    ) -> Option<Alarm> {
        let due = Instant::now().checked_add(delay)?;
        let mut table = self.0.lock();
        table.last_number += 1;
        let key = (due, table.last_number);
        table.by_time.insert(key, work);
        if table.sleeper.as_ref().is_none_or(|(wakes_at, _)| due < *wakes_at) {
            let sleeper = spawn_on(runtime, ring_from(due, Arc::downgrade(&self.0)));
            let replaced = table.sleeper.replace((due, sleeper.abort_handle()));
            drop(table);
            if let Some((_, replaced)) = replaced {
                replaced.abort();
            }
            share_worker();
        }
        Some(Alarm(self.0.clone(), key))
    }
}

async fn ring_from(mut due: Instant, table: Weak<Mutex<Table>>) {
    loop {
        sleep_until(due).await;
        let Some(table) = table.upgrade() else { return };
        let (ringing, next) = table.lock().take_due(due);
        for work in ringing {
            tokio::spawn(work);
        }
        let Some(next) = next else { return };
        due = next;
    }
}

impl Table {
    /// For the sleeper that woke at `due`: the work to start, and when to wake again.
    fn take_due(&mut self, due: Instant) -> (Vec<BoxFuture<()>>, Option<Instant>) {
        let Some((_, sleeper)) = self.sleeper.take_if(|(wakes_at, _)| *wakes_at == due) else {
            return (Vec::new(), None);
        };
        let later = self.by_time.split_off(&(Instant::now().max(due), u64::MAX));
        let ringing = std::mem::replace(&mut self.by_time, later);
        let next = self.by_time.first_key_value().map(|((next, _), _)| *next);
        self.sleeper = next.map(|next| (next, sleeper));
        (ringing.into_values().collect(), next)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if let Some((_, sleeper)) = &self.sleeper {
            sleeper.abort();
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _unused = self.0.lock().by_time.remove(&self.1);
    }
}
