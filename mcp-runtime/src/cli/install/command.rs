//! What may be typed after `install` and `uninstall`, and what comes of it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::Value;

use super::editor::Edit;
use super::host::{HOSTS, Host};
use super::registration::{Registration, program_of};
use super::settings::Settings;
use crate::cli::options::{flag, many, one, option, server_arguments};
use crate::cli::text;
use crate::error::{Error, describe};
use crate::handler::TaskMode;
use crate::server::Server;

pub(in crate::cli) struct InstallCommand {
    host: &'static Host,
    removes: bool,
    matches: ArgMatches,
}

impl InstallCommand {
    pub fn grammar() -> [Command; 2] {
        let hosts = PossibleValuesParser::new(HOSTS.iter().map(|host| host.name));
        let common = [
            Arg::new("host")
                .value_name("HOST")
                .required(true)
                .ignore_case(true)
                .value_parser(hosts),
            option("name", "NAME", "Its name in the host [default: the server's]"),
            option(
                "file",
                "FILE",
                "The settings to change, such as a project's [default: the user's]",
            )
            .value_parser(value_parser!(PathBuf)),
            flag("force", "Go on though the entry of that name is for another program"),
        ];
        let install = Command::new("install")
            .about("Register this executable with a host")
            .args(&common)
            .arg(
                option("env", "KEY=VALUE", "A variable to start it with").action(ArgAction::Append),
            )
            .arg(flag("print", "Print the entry, and change nothing"))
            .arg(server_arguments());
        [install, Command::new("uninstall").about("Take it out of a host's settings").args(common)]
    }

    pub fn read(name: &str, matches: &ArgMatches) -> Self {
        let typed: String = one(matches, "host").unwrap_or_default();
        let host = HOSTS
            .iter()
            .find(|host| host.name.eq_ignore_ascii_case(&typed))
            .expect("clap has checked it");
        Self { host, removes: name == "uninstall", matches: matches.clone() }
    }

    pub fn run(&self, server: &Server) -> Result<ExitCode, Error> {
        let report =
            self.perform(server).map_err(|error| Error::setup(describe(error.as_ref())))?;
        let _ = writeln!(std::io::stdout(), "{}", report.trim_end());
        Ok(ExitCode::SUCCESS)
    }

    fn perform(&self, server: &Server) -> Result<String> {
        let (host, own) = (self.host, self.registration(server)?);
        let name =
            one(&self.matches, "name").unwrap_or_else(|| host.name_for(server.config.info.name()));
        ensure!(
            !name.is_empty() && name == host.name_for(&name),
            "{} does not take the name {name:?}; give one of letters, digits and `-` with --name",
            host.name
        );
        let mut files =
            one(&self.matches, "file").map_or_else(|| host.files(), |file| Ok(vec![file]))?;
        if one(&self.matches, "print") == Some(true) {
            let blank = Settings::empty(files.swap_remove(0));
            return blank.edited(&self.additions(&own, &name, &Value::Null)?);
        }
        let left_alone = |path: &Path| format!("{} was left as it is", path.display());
        let all = files.into_iter().map(|path| {
            Settings::read(std::path::absolute(&path)?).with_context(|| left_alone(&path))
        });
        let all: Vec<_> = all.collect::<Result<_>>()?;
        let settings = all
            .iter()
            .max_by_key(|one| (!one.tree[host.table][&name].is_null(), one.exists()))
            .expect("a host has a file");
        let report =
            self.change(settings, &own, &name).with_context(|| left_alone(&settings.path))?;
        Ok(text::line(report))
    }

    fn change(&self, settings: &Settings, own: &Registration, name: &str) -> Result<String> {
        let (mut entry, file) = (&settings.tree[self.host.table][name], settings.path.display());
        let is_foreign = !entry.is_null() && !own.is_in(entry);
        if is_foreign && !self.matches.get_flag("force") {
            // Some people put arguments there too, and those may be secrets.
            let path = program_of(entry).filter(|path| Path::new(path).is_file());
            let which = path.map(|path| format!(", {path:?}")).unwrap_or_default();
            let remedy = if self.removes {
                "pass --force to remove it all the same"
            } else {
                "choose another --name, or pass --force to replace it"
            };
            bail!("its server `{name}` is another program{which}; {remedy}");
        }
        let mut edits = Vec::new();
        if !entry.is_null() && (is_foreign || self.removes) {
            edits
                .push(Edit { path: vec![self.host.table.into(), name.into()], value: Value::Null });
            entry = &Value::Null;
        }
        if !self.removes {
            edits.extend(self.additions(own, name, entry)?);
        }
        if !edits.is_empty() {
            settings.write(&settings.edited(&edits)?)?;
        }
        let words = [&own.program].into_iter().chain(&own.arguments).map(String::as_str);
        Ok(match (self.removes, edits.is_empty()) {
            (true, true) => format!("There is no `{name}` in {file}."),
            (true, false) => format!("Removed `{name}` from {file}."),
            (false, true) => format!("`{name}` is in {file} already."),
            (false, false) if !entry.is_null() => {
                format!("Changed `{name}` in {file}. Restart {}.", self.host.name)
            }
            (false, false) => format!(
                "Added `{name}` to {file}. Restart {}, and it will run: {}",
                self.host.name,
                shlex::try_join(words)?
            ),
        })
    }

    fn additions(&self, own: &Registration, name: &str, entry: &Value) -> Result<Vec<Edit>> {
        own.check(self.host)?;
        let members = own.members(self.host, entry)?.into_iter();
        let changed = members
            .filter(|(path, value)| path.iter().fold(entry, |table, key| &table[key]) != value);
        let edit = |(path, value): (Vec<&str>, _)| Edit {
            path: [self.host.table, name].into_iter().chain(path).map(String::from).collect(),
            value,
        };
        Ok(changed.map(edit).collect())
    }

    fn registration(&self, server: &Server) -> Result<Registration> {
        // clap would repeat the value in its error.
        let variable = |pair: String| match pair.split_once('=') {
            Some((name, value)) if !name.trim().is_empty() => {
                Ok((name.trim().into(), value.into()))
            }
            _ => Err(anyhow!("--env takes KEY=VALUE")),
        };
        let program = std::env::current_exe()?.into_os_string().into_string();
        let given: Vec<_> = many(&self.matches, "arguments").collect();
        let has_jobs =
            server.state.registry.read().all().any(|one| one.task == Some(TaskMode::Job));
        Ok(Registration {
            program: program.ok().context("the executable's path is not UTF-8")?,
            arguments: if given.is_empty() { own_arguments()? } else { given },
            variables: many(&self.matches, "env").map(variable).collect::<Result<_>>()?,
            // An upstream may have some.
            has_jobs: has_jobs || server.state.source.lock().is_some(),
        })
    }
}

/// Those that the program took for itself, before `install`. A host starts it in another folder, so
/// one that names a file becomes absolute.
fn own_arguments() -> Result<Vec<String>> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let count = words.iter().position(|word| word == "install").unwrap_or(0);
    let anchored = |word: &std::ffi::OsString| {
        let word = word.to_str().context("an argument is not UTF-8")?;
        let (option, value) =
            word.split_at(word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1));
        Ok(if Path::new(value).exists() {
            format!("{option}{}", std::path::absolute(value)?.display())
        } else {
            word.into()
        })
    };
    words[..count].iter().map(anchored).collect()
}
