//! Serves what other servers offer. Their lists are mirrored in the registry, so that filters,
//! wrappers, jobs and tasks treat a mounted tool as any other.

// One upstream.
mod link;
mod subscriptions;
mod upstream;

// One call of it.
mod call;
mod parking;

// What a server shows of them all.
mod definitions;
mod mirror;
mod mounts;

pub use upstream::Upstream;
