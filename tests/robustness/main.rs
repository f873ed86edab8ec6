//! Bad input and bad peers against real processes, each under a memory cap of 2 GiB.
//!
//! Every case ends with a good request and a look at the peak of memory. That comes from `/proc`,
//! so these tests exist only on Linux. `--nocapture` shows the peaks.

#![cfg(target_os = "linux")]

mod client;
#[path = "../support/executables.rs"]
mod executables;
mod gateway;
mod http;
mod messages;
mod mock;
mod process;
mod shutdown;
mod stdio;
