//! What a host's entry for this executable must say.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::host::Host;

const WINDOW_VARIABLE: &str = "MCP_JOB_WINDOW";
/// Four fifths of the five minutes that Codex allows by default.
const USUAL_WINDOW: Duration = Duration::from_secs(240);

pub(super) struct Registration {
    pub program: String,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub has_jobs: bool,
}

impl Registration {
    /// A host fills in what looks like one of its variables, and has no way to say that it is none.
    /// Braces in an argument or a value are taken to be meant.
    pub fn check(&self, host: &Host) -> Result<()> {
        if let Some(reference) = host.spelling.references(&self.program).next() {
            bail!(
                "{} would take `{reference}` in the executable's path for a variable; move the executable",
                host.name
            );
        }
        let arguments = self.arguments.iter().map(|text| ("an argument", text));
        for (place, text) in
            arguments.chain(self.variables.iter().map(|(name, text)| (&**name, text)))
        {
            if host.spelling.references(text).any(|reference| !reference.ends_with('}')) {
                bail!(
                    "{} would take a `$` in {place} for a variable; put the value in one, and write ${{NAME}}",
                    host.name
                );
            }
        }
        Ok(())
    }

    pub fn is_in(&self, entry: &Value) -> bool {
        let command = program_of(entry).map(Path::new);
        let own = Path::new(&self.program);
        command.is_some_and(|command| {
            command == own
                || command.is_absolute()
                    && command
                        .canonicalize()
                        .is_ok_and(|real| own.canonicalize().is_ok_and(|own| own == real))
        })
    }

    /// Each with its path in the entry. What else the `entry` has is the person's, and stays.
    pub fn members(&self, host: &Host, entry: &Value) -> Result<Vec<(Vec<&str>, Value)>> {
        let mut members = Vec::from_iter(host.kind.map(|kind| (vec!["type"], json!(kind))));
        if self.arguments.is_empty() && !entry.is_null() {
            // It starts this program already, with whatever arguments it was once given.
        } else if host.joins_arguments {
            members.push((
                vec!["command"],
                [&self.program].into_iter().chain(&self.arguments).cloned().collect(),
            ));
        } else {
            members.extend([
                (vec!["command"], json!(self.program)),
                (vec!["args"], json!(self.arguments)),
            ]);
        }
        members.extend(
            self.variables.iter().map(|(name, value)| (vec![host.variables, name], json!(value))),
        );
        if let Some(timeout) = host.timeout.filter(|_| self.has_jobs) {
            members.extend(self.suit_timeout(host, timeout, entry)?);
        }
        Ok(members)
    }

    /// A window that is set gets a timeout that leaves room for it, and otherwise the reverse.
    fn suit_timeout(
        &self,
        host: &Host,
        (key, unit): (&'static str, Duration),
        entry: &Value,
    ) -> Result<Vec<(Vec<&str>, Value)>> {
        let given = self
            .variables
            .iter()
            .rfind(|(name, _)| name == WINDOW_VARIABLE)
            .map(|(_, window)| &**window);
        let window = given
            .or(entry[host.variables][WINDOW_VARIABLE].as_str())
            .map(|text| humantime::parse_duration(text.trim()));
        let window = window
            .transpose()
            .with_context(|| format!("{WINDOW_VARIABLE} must be a period, such as `45s`"))?;
        let timeout = entry[key]
            .as_f64()
            .and_then(|count| Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok());
        let mut members = Vec::new();
        let window = window.unwrap_or_else(|| {
            let window = timeout.map_or(USUAL_WINDOW, |timeout| {
                Duration::from_secs((timeout / 5 * 4).as_secs().max(1))
            });
            members.push((
                vec![host.variables, WINDOW_VARIABLE],
                json!(humantime::format_duration(window).to_string()),
            ));
            window
        });
        let needed = window.saturating_add(window / 4);
        if timeout.is_none_or(|timeout| timeout < needed) {
            // A short window needs the same time for its answer to travel.
            let roomy = needed.max(window.saturating_add(Duration::from_secs(3)));
            members.push((vec![key], json!(roomy.div_duration_f64(unit).ceil() as u32)));
        }
        Ok(members)
    }
}

/// The program that an entry starts, unless it names a server by URL.
pub(super) fn program_of(entry: &Value) -> Option<&str> {
    entry["command"].as_str().or(entry["command"][0].as_str())
}
