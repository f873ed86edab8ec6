//! A server's command line, as a part of a program's own.

use std::fmt;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::grammar::{self, Invocation};
#[cfg(feature = "cli")]
use super::shipping::Shipping;

/// The options and subcommands of [`Server::run_cli`](crate::Server::run_cli), for a program that has
/// arguments of its own. Flatten it into a parser of `clap` 4, and give it to
/// [`run_with`](crate::Server::run_with). Its default serves on stdio.
///
/// ```no_run
/// use clap::Parser;
///
/// #[derive(Parser)]
/// struct Args {
///     #[arg(long)]
///     database: std::path::PathBuf,
///     #[command(flatten)]
///     mcp: mcp::Cli,
/// }
///
/// fn main() -> std::process::ExitCode {
///     let args = Args::parse(); // --database tides.db list
///     mcp::Server::new("tides", "1.0.0").state(args.database).run_with(args.mcp)
/// }
/// ```
#[derive(Clone, Default)]
pub struct Cli(ArgMatches);

/// What a server's command line asks for.
pub(super) enum Mode {
    Stdio,
    Client(Invocation),
    #[cfg(feature = "cli")]
    Shipping(Shipping),
}

impl Cli {
    pub(super) fn mode(&self) -> Mode {
        self.read().expect("it was read when it was parsed")
    }

    /// Another subcommand is the program's own, and it has chosen to serve all the same.
    fn read(&self) -> Result<Mode, clap::Error> {
        let client = self
            .0
            .subcommand()
            .filter(|(name, _)| grammar::subcommands().any(|own| own.get_name() == *name));
        #[cfg(feature = "cli")]
        if let Some(shipping) = Shipping::read(&self.0, client.is_some())? {
            return Ok(Mode::Shipping(shipping));
        }
        Ok(client.map_or(Mode::Stdio, |(name, matches)| {
            Mode::Client(grammar::invocation(name, matches))
        }))
    }
}

impl Args for Cli {
    fn augment_args(command: Command) -> Command {
        let command = command
            .subcommands(grammar::subcommands())
            .mut_subcommand("resume", |resume| {
                resume.about("Follow a replica's task, through Redis")
            })
            .mut_subcommand("cancel", |cancel| {
                cancel.about("Stop a replica's task, through Redis")
            });
        #[cfg(feature = "cli")]
        let command = Shipping::add_grammar(command);
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Cli {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let cli = Self(matches.clone());
        cli.read().map(|_| cli)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Leaves out the values, since those of `install --env` are secrets.
impl fmt::Debug for Cli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cli").field("subcommand", &self.0.subcommand_name()).finish_non_exhaustive()
    }
}
