//! What the replicas of a server share: task records, and word of what has changed.
//!
//! A backend knows nothing of tasks. It keeps text under an id, and all rules about that text are
//! in `server::tasks`, so that they are the same for every store.

mod memory;
#[cfg(feature = "redis")]
pub(super) mod redis;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use crate::Error;
use crate::wire::Change;

/// The store did not answer. A write may have happened all the same. The text is for the
/// operator's log, never for a client.
#[derive(Debug)]
pub(crate) struct Unavailable(pub String);

/// The store's answer, which must come within a bounded time.
pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T, Unavailable>> + Send + 'a>>;

/// How a new record is kept.
#[derive(Clone, Copy)]
pub(crate) struct Keeping {
    /// The record is gone this long after it was created. Writes do not prolong that.
    pub lifetime: Duration,
    /// Its first lease.
    pub lease: Duration,
    /// It is refused if the store holds this many records that have not expired.
    pub most_records: usize,
}

pub(crate) struct Stored {
    pub text: String,
    /// Differs after each write. A renewal of the lease leaves it as it is.
    pub version: u64,
    /// By the store's own clock, so that the clocks of replicas need not agree.
    pub is_leased: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Changed(Change),
    /// The record with this id was written.
    Task(String),
    /// Events may have been lost, so anything may have changed.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory loses no events"))]
    Missed,
}

/// Called from any thread, and must not block.
pub(crate) type Subscriber = Box<dyn Fn(&Event) + Send + Sync>;

pub(crate) trait Backend: Send + Sync {
    /// Stores a record under a fresh id, with a lease. `false` if there is no room.
    fn create<'a>(&'a self, id: &'a str, text: &'a str, keeping: Keeping) -> Pending<'a, bool>;

    /// `None` if there never was such a record, or it has expired.
    fn read<'a>(&'a self, id: &'a str) -> Pending<'a, Option<Stored>>;

    /// Writes the record if it exists and is still at `version`, and says whether it did.
    fn replace<'a>(&'a self, id: &'a str, version: u64, text: &'a str) -> Pending<'a, bool>;

    /// Lets the lease end `lease` from now, even if it had lapsed. Does nothing without a record.
    fn renew<'a>(&'a self, id: &'a str, lease: Duration) -> Pending<'a, ()>;

    /// Tells the subscribers of this process at once, whatever the state of the store, and those
    /// of other replicas as well as it can. It never waits, and works from any thread.
    fn publish(&self, event: Event);

    /// Adds a subscriber for as long as the backend lives. Only a server's start calls it.
    fn subscribe(&self, subscriber: Subscriber);

    /// Whether other processes can use the same store.
    fn is_shared(&self) -> bool {
        false
    }
}

/// The backend that the settings ask for. Must be called inside a runtime.
pub(super) fn open(settings: &Config, most_bytes: usize) -> Result<Arc<dyn Backend>, Error> {
    #[cfg(feature = "redis")]
    if let Some(address) = &settings.modules.get::<Option<redis::Address>>() {
        return Ok(Arc::new(redis::Redis::open(address, settings.info.name())?));
    }
    Ok(Arc::new(memory::Memory::new(most_bytes)))
}
