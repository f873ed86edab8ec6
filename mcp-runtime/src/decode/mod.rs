//! Reads JSON as a user's Rust type, and asks that type what no schema can tell: which keys are
//! its aliases, and which value it refuses.
//!
//! serde offers no reflection, so a question is an experiment. The type is fed the value with a
//! member repeated or spoilt, and its complaint is the answer.

mod key;
mod locate;
mod misfit;
mod reader;

pub(crate) use locate::locate;
pub use misfit::Misfit;
pub(crate) use misfit::{Hearing, Step, listen};
pub use reader::Reader;
pub(crate) use reader::{Edit, Probe};
