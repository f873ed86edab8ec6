//! What may be typed, and what it means.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::arguments::Assignment;
use super::options::{flag, many, one, option};
use crate::model::{Level, Revision};

/// A subcommand with its options.
pub(super) struct Invocation {
    pub action: Action,
    pub json: bool,
    pub log_level: Level,
    pub revision: Option<Revision>,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

pub(super) enum Action {
    List,
    Call { tool: String, arguments: Vec<Assignment>, detach: bool },
    Resume { task: String },
    Cancel { task: String },
    Read { uri: String, raw: bool },
    Prompt { name: String, arguments: Vec<Assignment> },
    Check,
}

pub(super) fn subcommands() -> impl Iterator<Item = Command> {
    let subject = |name, help| Arg::new("subject").value_name(name).required(true).help(help);
    let assignments = |help| {
        let argument = Arg::new("arguments").value_name("KEY=VALUE").action(ArgAction::Append);
        argument.value_parser(value_parser!(Assignment)).help(help)
    };
    let duration = |name, help| option(name, "TIME", help).value_parser(humantime::parse_duration);
    let limits = [
        duration("timeout", "Cancel after this long, as 90s or 5m"),
        duration("idle-timeout", "Cancel after this long without progress"),
    ];
    let common = [
        flag("json", "Print the result as JSON"),
        option("log-level", "LEVEL", "Least level of logs to show [default: info]")
            .value_parser(value_parser!(Level)),
        option("revision", "DATE", "Protocol revision to ask for [default: the server's newest]")
            .value_parser(value_parser!(Revision)),
    ];
    [
        Command::new("list").about("List the tools, prompts and resources"),
        Command::new("call")
            .about("Call a tool, and show its progress and logs")
            .arg(subject("TOOL", "The tool's name"))
            .arg(assignments(
                "Read by the tool's schema. Repeat a key for a list; KEY:=JSON is sent as it is",
            ))
            .args(&limits),
        Command::new("resume")
            .about("Follow a task or job to its result")
            .arg(subject("TASK", "The id that `mcp call --detach` printed"))
            .args(&limits),
        Command::new("cancel").about("Stop a task or job").arg(subject("TASK", "The task's id")),
        Command::new("read")
            .about("Read a resource")
            .arg(subject("URI", "The resource's URI"))
            .arg(flag("raw", "Write its exact bytes").conflicts_with("json"))
            .args(&limits),
        Command::new("prompt")
            .about("Get a prompt")
            .arg(subject("NAME", "The prompt's name"))
            .arg(assignments("The prompt's arguments"))
            .args(&limits),
        Command::new("check").about("Report what some hosts would refuse in the tools"),
    ]
    .into_iter()
    .map(move |command| command.args(&common))
}

pub(super) fn invocation(name: &str, matches: &ArgMatches) -> Invocation {
    let subject = one(matches, "subject").unwrap_or_default();
    let arguments = || many(matches, "arguments").collect();
    Invocation {
        action: match name {
            "call" => Action::Call {
                tool: subject,
                arguments: arguments(),
                detach: one(matches, "detach").unwrap_or(false),
            },
            "resume" => Action::Resume { task: subject },
            "cancel" => Action::Cancel { task: subject },
            "read" => Action::Read { uri: subject, raw: matches.get_flag("raw") },
            "prompt" => Action::Prompt { name: subject, arguments: arguments() },
            "check" => Action::Check,
            _ => Action::List,
        },
        json: matches.get_flag("json"),
        log_level: one(matches, "log-level").unwrap_or(Level::Info),
        revision: one(matches, "revision"),
        timeout: one(matches, "timeout"),
        idle_timeout: one(matches, "idle-timeout"),
    }
}
