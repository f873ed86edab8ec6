//! The text by which a model names a job: `job_`, the task's id, and a tail.
//!
//! The tail says how many of the job's logs have been sent. It also differs in each status, because
//! Gemini CLI stops a model that repeats a call.

use crate::call::input_requests::seal::random;
use crate::error::Error;
use crate::server::tasks::store::ID_LENGTH;

const PREFIX: &str = "job_";

pub(super) struct Ticket {
    pub task_id: String,
    pub logs_seen: u64,
}

pub(super) fn issue(task_id: &str, logs_seen: u64) -> Result<String, Error> {
    Ok(format!("{PREFIX}{task_id}-{logs_seen}_{:08x}", u32::from_le_bytes(random()?)))
}

impl Ticket {
    /// Finds a ticket in what a model wrote, which may have quotes or spaces round it.
    pub fn find(text: &str) -> Option<Self> {
        let (id, tail) = text.split_once(PREFIX)?.1.split_at_checked(ID_LENGTH)?;
        let seen = tail.strip_prefix('-').and_then(|tail| tail.split_once('_')?.0.parse().ok());
        Some(Self { task_id: id.to_ascii_lowercase(), logs_seen: seen.unwrap_or(0) })
    }
}
