//! Results that the server's hints let a client keep.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::transport::Digest;
use crate::json::{self, Object};
use crate::schema::canonical;
use crate::sync::Mutex;
use crate::wire::{self, Change};

/// Keeps lists and resources for as long as their server says that they are fresh.
///
/// Each client has one. Clones share their entries, so several clients can be given the same one: a
/// `public` result then serves them all, and a `private` one only those with the same token and
/// headers. It holds digests of those, and never a token.
#[derive(Clone)]
pub struct Cache(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    entries: HashMap<Key, Entry>,
    /// The fetches in progress that no change has overtaken, by their numbers.
    fetches: HashMap<u64, (Digest, Change)>,
    /// Counts uses, to number fetches and to find the entries that were used longest ago.
    clock: u64,
    bytes: usize,
    capacity: usize,
    hits: u64,
    misses: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub server: Digest,
    /// `None` in the key of a public entry.
    pub context: Option<Digest>,
    /// The revision, the method and the normalized params.
    pub request: String,
}

/// The params as text, whatever the order of their keys. Trace context differs for each request and
/// changes no result; any other `_meta` may.
pub(super) fn normalized(params: &Object) -> String {
    let mut params = params.clone();
    json::object_at(&mut params, "_meta")
        .retain(|key, _| !["traceparent", "tracestate", "baggage"].contains(&key.as_str()));
    canonical(&params.into())
}

struct Entry {
    /// As text, which is small and whose size is known.
    result: Arc<str>,
    topic: Change,
    received: Instant,
    ttl: Duration,
    used: u64,
}

impl Entry {
    fn is_fresh(&self) -> bool {
        self.received.elapsed() < self.ttl
    }

    fn size(&self, key: &Key) -> usize {
        256 + self.result.len() + 2 * key.request.len()
    }
}

impl Cache {
    /// A cache of 32 MiB.
    pub fn new() -> Self {
        Self::with_capacity(32 << 20)
    }

    /// A cache of about this many bytes. With 0 it keeps nothing.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Store { capacity: bytes, ..Store::default() })))
    }

    /// How many requests it has answered.
    pub fn hits(&self) -> u64 {
        self.0.lock().hits
    }

    /// How many requests for a list's page or a resource it could not answer.
    pub fn misses(&self) -> u64 {
        self.0.lock().misses
    }

    /// Forgets every entry.
    pub fn clear(&self) {
        self.forget(|_, _| true);
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.0.lock().capacity > 0
    }

    pub(super) fn get(&self, key: &Key) -> Option<Value> {
        let mut store = self.0.lock();
        store.clock += 1;
        let clock = store.clock;
        let found = [key, &Key { context: None, ..key.clone() }].into_iter().find_map(|key| {
            let entry = store.entries.get_mut(key).filter(|entry| entry.is_fresh())?;
            entry.used = clock;
            Some(entry.result.clone())
        });
        *if found.is_some() { &mut store.hits } else { &mut store.misses } += 1;
        drop(store);
        json::parse(&found?).ok()
    }

    /// Notes that a fetch begins, so that a change can overtake it.
    pub(super) fn begin(&self, server: Digest, topic: Change) -> Fetch<'_> {
        let mut store = self.0.lock();
        store.clock += 1;
        let number = store.clock;
        store.fetches.insert(number, (server, topic));
        Fetch { cache: self, number }
    }

    /// Forgets what a change names, or with `None` all that came from the server.
    pub(super) fn invalidate(&self, server: Digest, change: Option<&Change>) {
        self.forget(|from, topic| {
            *from == server && change.is_none_or(|change| change.concerns(topic))
        });
    }

    fn forget(&self, is_named: impl Fn(&Digest, &Change) -> bool) {
        let mut store = self.0.lock();
        store.fetches.retain(|_, (server, topic)| !is_named(server, topic));
        store.retain(|key, entry| !is_named(&key.server, &entry.topic));
    }
}

impl Change {
    /// A server may name a part of the resource that was subscribed to.
    pub(super) fn concerns(&self, topic: &Self) -> bool {
        match (self, topic) {
            (Self::Resource(changed), Self::Resource(whole)) => {
                (changed.strip_prefix(whole.as_str())).is_some_and(|rest| {
                    rest.is_empty() || whole.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            }
            _ => self == topic,
        }
    }
}

impl Store {
    fn retain(&mut self, keep: impl Fn(&Key, &Entry) -> bool) {
        self.entries.retain(|key, entry| keep(key, entry));
        self.bytes = self.entries.iter().map(|(key, entry)| entry.size(key)).sum();
    }

    /// Drops what is stale, and then the quarter that was used longest ago, until the rest fits.
    fn shrink(&mut self) {
        if self.bytes > self.capacity {
            self.retain(|_, entry| entry.is_fresh());
        }
        while self.bytes > self.capacity {
            let mut uses: Vec<_> = self.entries.values().map(|entry| entry.used).collect();
            let quarter = uses.len() / 4;
            let cut = *uses.select_nth_unstable(quarter).1;
            self.retain(|_, entry| entry.used > cut);
        }
    }
}

pub(super) struct Fetch<'a> {
    cache: &'a Cache,
    number: u64,
}

impl Fetch<'_> {
    pub fn store(self, mut key: Key, result: &Value) {
        let hint = wire::client::cache_hint(result);
        if hint.ttl.is_zero() {
            return;
        }
        key.context = key.context.filter(|_| !hint.public);
        let result = result.to_string().into();
        let mut store = self.cache.0.lock();
        let Some((_, topic)) = store.fetches.remove(&self.number) else { return };
        let entry =
            Entry { result, topic, received: Instant::now(), ttl: hint.ttl, used: self.number };
        if entry.size(&key) <= store.capacity {
            store.bytes += entry.size(&key);
            store.bytes -=
                store.entries.insert(key.clone(), entry).map_or(0, |replaced| replaced.size(&key));
            store.shrink();
        }
    }
}

impl Drop for Fetch<'_> {
    fn drop(&mut self) {
        self.cache.0.lock().fetches.remove(&self.number);
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("hits", &self.hits())
            .field("misses", &self.misses())
            .finish_non_exhaustive()
    }
}
