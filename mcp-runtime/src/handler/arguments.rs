//! The way from the JSON arguments of a call to the parameters of a function.

use std::{fmt, mem};

use serde_json::Value;

use super::{Definition, Outcome};
use crate::Error;
use crate::call::Context;
use crate::json::{self, Object};
use crate::model::Kind;
use crate::schema::{Findings, list_problems};

/// How many unknown keys one handler reports, since a peer can invent them without end.
const MOST_REPORTED: usize = 64;

/// serde quotes the value that it refuses, however long.
const LONGEST_REASON: usize = 1000;

/// Where a parameter finds its value.
pub(crate) enum Source {
    /// In the request's context.
    Injected,
    /// In one argument.
    Named(&'static str),
    /// In the arguments that are the fields of a flattened struct.
    Fields(Vec<String>),
    /// In the arguments that no other parameter claims.
    Rest,
}

impl Source {
    fn claims(&self, key: &str) -> bool {
        match self {
            Self::Named(name) => *name == key,
            Self::Fields(names) => names.iter().any(|name| name == key),
            Self::Injected | Self::Rest => false,
        }
    }
}

impl Definition {
    /// Repairs the arguments of a call in place, or says everything that is wrong with them.
    pub(crate) fn check(&self, arguments: &mut Value) -> Result<(), String> {
        if arguments.is_null() {
            *arguments = Object::new().into();
        }
        let Some(input) = &self.input else { return Ok(()) };
        if let (Kind::Prompt, Value::Object(members)) = (self.kind, &mut *arguments) {
            // Hosts show a prompt as a form, and send "" for a field that was left blank.
            for (name, schema) in &input.arguments {
                let is_blank = members.get(name).is_some_and(|value| value == "");
                if is_blank && !input.required.contains(name) && !is_free_text(schema) {
                    members.remove(name);
                }
            }
        }
        let strict = self.strict.unwrap_or_else(|| self.hint("destructiveHint"));
        let findings = input.checker.check_arguments(arguments, strict);
        if findings.count > 0 {
            return Err(self.list_problems(&findings));
        }
        findings.ignored.into_iter().for_each(|path| self.report_ignored(path));
        Ok(())
    }

    fn list_problems(&self, findings: &Findings) -> String {
        let heading = format_args!("Invalid arguments for {} `{}`", self.kind.noun(), self.key());
        list_problems(heading, findings)
    }

    fn report_ignored(&self, path: String) {
        // The same key in every item of a list is one mistake.
        let key: String = path.split(['[', ']']).step_by(2).collect();
        let mut reported = self.reported.lock();
        let is_new = reported.len() < MOST_REPORTED && reported.insert(key);
        drop(reported);
        if is_new {
            tracing::warn!(
                "{} `{}` ignored the unknown argument {path:?}",
                self.kind.noun(),
                self.name
            );
        }
    }
}

fn is_free_text(schema: &Value) -> bool {
    schema["type"] == "string" && schema.get("enum").is_none()
}

/// The arguments of one call, while the parameters of a function take their values from them.
pub struct Arguments<'a> {
    definition: &'a Definition,
    members: Object,
    pub(crate) ctx: Context,
    findings: Findings,
    /// A fault of the server rather than of the call.
    pub(crate) failure: Option<Error>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(definition: &'a Definition, members: Object, ctx: Context) -> Self {
        Self { definition, members, ctx, findings: Findings::default(), failure: None }
    }

    pub(super) fn take_all(&mut self) -> Value {
        mem::take(&mut self.members).into()
    }

    /// Whether the call leaves out the argument of a parameter, or sends `null` for it.
    pub(crate) fn lacks(&self, parameter: usize) -> bool {
        matches!(self.definition.sources[parameter], Source::Named(name)
            if self.members.get(name).is_none_or(Value::is_null))
    }

    /// Hands the JSON of a parameter to `decode`, and notes a failure for the refusal.
    pub(crate) fn decode(
        &mut self,
        parameter: usize,
        decode: &mut dyn FnMut(Value) -> serde_json::Result<()>,
    ) {
        let sources = &self.definition.sources;
        let (path, decoded) = match &sources[parameter] {
            Source::Named(name) => {
                (*name, decode(self.members.get_mut(*name).map(Value::take).unwrap_or_default()))
            }
            source => {
                let is_wanted = |key: &str| match source {
                    Source::Rest => !sources.iter().any(|other| other.claims(key)),
                    _ => source.claims(key),
                };
                let wanted = self.members.iter_mut().filter(|(key, _)| is_wanted(key));
                let fields = json::object_of(wanted.map(|(key, value)| (key, value.take())));
                // A flattened `Option` is `None` when the call has none of its fields.
                if fields.is_empty() && decode(Value::Null).is_ok() {
                    return;
                }
                ("arguments", decode(fields.into()))
            }
        };
        if let Err(error) = decoded {
            let reason = error.to_string();
            let reason =
                if reason.len() > LONGEST_REASON { json::excerpt(&reason) } else { reason.into() };
            self.findings.add(path, reason);
        }
    }

    /// The answer to a call whose handler could not start.
    pub(super) fn refuse(self) -> anyhow::Result<Outcome> {
        match self.failure {
            Some(error) => Err(error.into()),
            None => self.definition.refusal(self.definition.list_problems(&self.findings)),
        }
    }
}

impl fmt::Debug for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arguments").field("of", self.definition).finish_non_exhaustive()
    }
}
