//! One request's life: its ordered path to the client, its progress and logs, and its end.

#[cfg(feature = "auth")]
mod caller;
mod context;
mod delivery;
mod drive;
mod drops;
mod environment;
mod exchange;
mod forward;
#[cfg(feature = "elicit")]
pub(crate) mod input_requests;
mod log;
mod mask;
mod meter;
mod origin;
mod outbox;
mod progress;
mod receivers;
mod serial;
mod session;
mod signal;
mod state;
#[cfg(feature = "tasks")]
pub(crate) mod task;

#[cfg(feature = "auth")]
pub use caller::Caller;
pub use context::Context;
pub use delivery::{Delivering, Delivery};
pub(crate) use drive::{Ending, Work, is_inside_handler, on_blocking_thread};
pub(crate) use drops::DropLog;
pub use drops::{Direction, DropReason, Dropped, Drops};
pub(crate) use environment::{Environment, Limits, Shared};
pub(crate) use exchange::{Exchange, Working};
pub use forward::TracingLayer;
pub(crate) use forward::attach;
pub(crate) use log::{loggable, trace_value};
#[cfg(feature = "http")]
pub(crate) use origin::HttpRequest;
pub(crate) use origin::Origin;
#[cfg(feature = "auth")]
pub(crate) use origin::bearer_token;
pub(crate) use outbox::{Outbox, Refused, Responder, Urgency, with_buffer};
pub use progress::{Amount, Total, Track};
pub(crate) use receivers::Receivers;
pub(crate) use serial::Serial;
pub(crate) use session::Session;
#[cfg(feature = "tasks")]
pub(crate) use signal::Gauge;
pub(crate) use signal::{BoxFuture, Flag, race, share_worker, spawn_on, until};
pub use state::State;
