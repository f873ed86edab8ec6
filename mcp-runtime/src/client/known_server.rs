//! What a client has learnt about its server.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::cache::Cache;
use super::config::ClientConfig;
use super::transport::Digest;
use crate::model::{Kind, Level, Revision};
use crate::schema::HeaderParam;
use crate::sync::{Mutex, RwLock};
use crate::wire::Change;
use crate::wire::client::ServerDescription;

pub(super) struct KnownServer {
    pub description: RwLock<ServerDescription>,
    /// The arguments that each listed tool wants in headers.
    pub header_params: Mutex<HashMap<String, Arc<[HeaderParam]>>>,
    /// Those that must be called as tasks of 2025-11-25. `None` until the tools have been listed.
    pub task_tools: Mutex<Option<HashSet<String>>>,
    /// No response has come since a notification was sent, so the server may yet object to that.
    pub has_unconfirmed_notification: AtomicBool,
    /// The least level of logs that a legacy session has been asked for, for a gateway's callers.
    pub relayed_level: Mutex<Option<Level>>,
    pub cache: Cache,
    /// Tells this server's entries from those of others in a shared cache.
    pub address: Digest,
}

impl KnownServer {
    pub fn new(config: &ClientConfig, address: Option<Digest>) -> Self {
        let revision = config.revision.unwrap_or(Revision::NEWEST);
        Self {
            description: RwLock::new(ServerDescription::assuming(revision)),
            header_params: Mutex::default(),
            task_tools: Mutex::default(),
            relayed_level: Mutex::default(),
            has_unconfirmed_notification: AtomicBool::new(false),
            cache: config.cache.clone().unwrap_or_default(),
            address: address.unwrap_or_else(unique_address),
        }
    }

    pub fn revision(&self) -> Revision {
        self.description.read().revision
    }

    /// Forgets the cached results that a change names, or with `None` all of this server's.
    pub fn invalidate(&self, change: Option<&Change>) {
        if change.is_none_or(|change| *change == Change::List(Kind::Tool)) {
            *self.task_tools.lock() = None;
        }
        self.cache.invalidate(self.address, change);
    }
}

/// Nothing shows that two children or pipes are the same server, so each is cached by itself.
fn unique_address() -> Digest {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let mut digest = Digest::default();
    digest[..8].copy_from_slice(&LAST.fetch_add(1, Relaxed).to_le_bytes());
    digest
}
