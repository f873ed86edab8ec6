//! Jobs: calls that become a task when they outlast a window, for clients that know no tasks.
//!
//! The call is answered with a status and a ticket, and the model gives that to two tools which
//! read and cancel the task's record.

mod joining;
mod live;
mod options;
pub(super) mod pointer;
mod state;
pub(super) mod status;
mod ticket;
mod tools;
mod waiting;

pub(super) use state::{Jobs, is_watched};
