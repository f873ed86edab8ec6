//! What the replicas of a server share: task records, and word of what has changed.
//!
//! A backend knows nothing of tasks. It keeps text under an id, and all rules about that text are
//! in `server::tasks`, so that they are the same for every store.

mod contract;
mod memory;
#[cfg(feature = "redis")]
pub(super) mod redis;

use std::sync::Arc;

pub(crate) use contract::*;

use super::config::Config;
use crate::error::Error;

/// The backend that the settings ask for.
#[allow(unused_variables, reason = "only Redis has settings")]
pub(super) fn open(settings: &Config, most_bytes: usize) -> Result<Arc<dyn Backend>, Error> {
    #[cfg(feature = "redis")]
    if let Some(address) = &settings.modules.get::<Option<redis::Address>>() {
        return Ok(Arc::new(redis::Redis::open(address, settings.info.name())?));
    }
    Ok(Arc::new(memory::Memory::new(most_bytes)))
}
