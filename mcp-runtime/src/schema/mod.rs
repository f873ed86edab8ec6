//! JSON Schema: the form in which it is served, and checking arguments against it.

// From a Rust type to the schema that is served.
mod builder;
mod flatten;
#[cfg(feature = "elicit")]
pub(crate) mod form;
mod format;
mod header_params;
mod notes;
mod output;
mod tidy;

// From a schema to nodes.
mod compile;
mod limits;
mod node;
mod pattern;
mod reference;

// From a value to what is wrong with it.
mod alias;
mod equality;
mod input;
mod keys;
mod object;
mod parameter;
mod problem;
mod rules;
mod slip;
mod union;
mod walk;

pub(crate) use builder::{InputBuilder, SchemaFn, show_option};
#[cfg(feature = "client")]
pub(crate) use equality::canonical;
#[cfg(feature = "http")]
pub(crate) use equality::same;
pub(crate) use header_params::{HeaderParam, header_params};
pub(crate) use input::{Input, Policy};
#[cfg(any(feature = "cli", all(feature = "client", feature = "elicit")))]
pub(crate) use limits::measure;
pub(crate) use node::Checker;
pub(crate) use output::Output;
#[cfg(feature = "cli")]
pub(crate) use pattern::is_ecma;
pub(crate) use problem::{Findings, list_problems};
