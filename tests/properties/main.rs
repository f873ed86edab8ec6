//! What must hold for any input and any timing. Each case comes from a seed, which a failure names.

#[path = "../support/executables.rs"]
mod executables;
#[path = "../support/mod.rs"]
mod support;

mod interleavings;
mod like_serde;
mod script;
#[cfg(target_os = "linux")]
mod soak;
mod specimens;
mod values;
