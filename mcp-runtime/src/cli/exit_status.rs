//! The exit statuses beside 0 and 1.

pub(super) const MISUSED: u8 = 2;
/// What a shell reports of a program that SIGINT ended.
pub(super) const INTERRUPTED: u8 = 130;
