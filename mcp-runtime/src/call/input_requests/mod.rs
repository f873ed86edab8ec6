//! Questions to the client. `ask` is what a handler sees, and `dialogue` decides how they travel.

mod ask;
mod dialogue;
mod remember;
mod requests;
mod round;
pub(crate) mod seal;

pub(crate) use dialogue::Dialogue;
pub use remember::Memorable;
pub(crate) use seal::Seal;
