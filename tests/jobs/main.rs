//! Jobs and warnings, as a client that knows neither sees them on the wire.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/http.rs"]
mod web;

mod callers;
mod client;
mod ending;
mod fixtures;
mod joining;
mod listing;
mod questions;
mod races;
mod waiting;
mod warnings;
