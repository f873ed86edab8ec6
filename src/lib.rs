//! The examples and black-box tests live beside this crate, which holds no code of its own. It
//! includes the README and the manual, so that their Rust code is compiled and run as doctests.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/tutorial.md")]
mod tutorial {}

#[doc = include_str!("../docs/tools.md")]
mod tools {}

#[doc = include_str!("../docs/arguments.md")]
mod arguments {}

#[doc = include_str!("../docs/progress-and-logs.md")]
mod progress_and_logs {}

#[doc = include_str!("../docs/long-calls.md")]
mod long_calls {}

#[doc = include_str!("../docs/apps.md")]
mod apps {}

#[doc = include_str!("../docs/cancellation.md")]
mod cancellation {}

#[doc = include_str!("../docs/resources-and-prompts.md")]
mod resources_and_prompts {}

#[doc = include_str!("../docs/notifications.md")]
mod notifications {}

#[doc = include_str!("../docs/http.md")]
mod http {}

#[doc = include_str!("../docs/limits.md")]
mod limits {}

#[doc = include_str!("../docs/authentication.md")]
mod authentication {}

#[doc = include_str!("../docs/questions.md")]
mod questions {}

#[doc = include_str!("../docs/deployment.md")]
mod deployment {}

#[doc = include_str!("../docs/tasks.md")]
mod tasks {}

#[doc = include_str!("../docs/migrating.md")]
mod migrating {}

#[doc = include_str!("../docs/client.md")]
mod client {}

#[doc = include_str!("../docs/logging-in.md")]
mod logging_in {}

#[doc = include_str!("../docs/host-files.md")]
mod host_files {}

#[doc = include_str!("../docs/policy.md")]
mod policy {}

#[doc = include_str!("../docs/gateway.md")]
mod gateway {}

#[doc = include_str!("../docs/installing.md")]
mod installing {}

#[doc = include_str!("../docs/testing.md")]
mod testing {}

#[doc = include_str!("../docs/command-line.md")]
mod command_line {}
