//! The backend of replicas that share a Redis or Valkey.
//!
//! A record is a hash of its text, its version and the end of its lease. A sorted set of the
//! records' ids, scored by expiry, counts them. Scripts make each operation atomic, and give it
//! the store's clock.

mod address;
mod events;
mod link;
mod names;
mod rights;
mod scripts;
mod settings;
mod store;

pub(crate) use address::Address;
pub(super) use store::Redis;
