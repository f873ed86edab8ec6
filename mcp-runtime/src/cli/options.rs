//! Short ways to declare options, and to read them.

use clap::{Arg, ArgAction, ArgMatches};

/// An argument would show the token to every user of the machine.
pub(super) const TOKEN_VARIABLE: &str = "MCP_BEARER_TOKEN";

pub(super) fn option(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value_name).help(help)
}

pub(super) fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

/// Those with which a host is to start this executable.
#[cfg(feature = "cli")]
pub(super) fn server_arguments() -> Arg {
    Arg::new("arguments")
        .value_name("ARG")
        .num_args(0..)
        .last(true)
        .help("The arguments to start it with, after `--`")
}

/// `None` also where the subcommand has no such option.
pub(super) fn one<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<T> {
    matches.try_get_one(name).ok().flatten().cloned()
}

pub(super) fn many<T>(matches: &ArgMatches, name: &str) -> impl Iterator<Item = T>
where
    T: Clone + Send + Sync + 'static,
{
    matches.try_get_many(name).ok().flatten().into_iter().flatten().cloned()
}
