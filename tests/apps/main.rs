//! Apps and the live view on the wire. `tests/interop/run apps` shows them in a browser.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/http.rs"]
mod web;

mod host;
mod listing;
mod live;
mod sharing;
