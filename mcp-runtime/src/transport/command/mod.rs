//! A program that a handler runs, whose output becomes the request's progress and logs.

mod output;
mod run;

pub use run::Run;
