//! The way from the JSON arguments of a call to the parameters of a function.

use std::any::Any;
use std::fmt;

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;

use super::{Definition, Outcome};
use crate::Error;
use crate::call::Context;
use crate::decode::{Misfit, Reader};
use crate::json;
use crate::model::Kind;
use crate::schema::{Findings, Input, Policy, list_problems};

/// How many unknown keys one handler reports, since a peer can invent them without end.
const MOST_REPORTED: usize = 64;

/// An argument with more values than this is not copied.
const MOST_COPIED: usize = 10_000;

/// The JSON of one parameter.
pub(crate) enum Json<'a> {
    Lent(Reader<'a>),
    Owned(Value),
}

impl Json<'_> {
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Misfit> {
        match self {
            Self::Lent(reader) => T::deserialize(reader),
            Self::Owned(value) => T::deserialize(value).map_err(Misfit::custom),
        }
    }
}

impl Definition {
    /// Repairs the arguments of a call in place, or says everything that is wrong with them.
    pub(crate) fn check(
        &self,
        arguments: &mut Value,
        digits: Option<&Value>,
        ignored_keys: &[String],
    ) -> Result<(), String> {
        let Some(input) = &self.input else { return Ok(()) };
        let is_tool = self.kind == Kind::Tool;
        let policy = Policy {
            is_strict: self.is_strict(),
            // Hosts show a prompt or a template as a form, and send "" for a field left blank.
            has_blanks: !is_tool,
            ignored_keys: if is_tool { ignored_keys } else { &[] },
            digits,
        };
        let findings = input.check(arguments, &policy);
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

/// The arguments of one call, while the parameters of a function take their values from them.
pub struct Arguments<'a> {
    definition: &'a Definition,
    members: Value,
    pub(crate) ctx: Context,
    findings: Findings,
    /// A fault of the server rather than of the call.
    pub(crate) failure: Option<Error>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(definition: &'a Definition, members: Value, ctx: Context) -> Self {
        Self { definition, members, ctx, findings: Findings::default(), failure: None }
    }

    pub(super) fn take_all(&mut self) -> Value {
        self.members.take()
    }

    fn input(&self) -> &'a Input {
        self.definition.input.as_ref().expect("a function with parameters has an input schema")
    }

    /// Whether the call leaves out the argument of a parameter, or sends `null` for it.
    pub(crate) fn lacks(&self, parameter: usize) -> bool {
        self.input().name_of(parameter).is_some_and(|name| self.members[name].is_null())
    }

    /// Moves a string argument into `slot`, if that is an `Option` of a string. Reading would copy
    /// it, and it may be megabytes long.
    pub(crate) fn move_text(&mut self, parameter: usize, slot: &mut dyn Any) -> bool {
        let argument = self.input().name_of(parameter).and_then(|name| self.members.get_mut(name));
        let Some(Value::String(text)) = argument else { return false };
        if let Some(slot) = slot.downcast_mut::<Option<String>>() {
            *slot = Some(std::mem::take(text));
        } else if let Some(slot) = slot.downcast_mut::<Option<Box<str>>>() {
            *slot = Some(std::mem::take(text).into());
        } else {
            return false;
        }
        true
    }

    /// Hands the JSON of a parameter to `read`, and notes a failure for the refusal.
    ///
    /// A very large value is given away, so that it is freed as it is read and is never in memory
    /// twice. Only its text is kept, to explain a failure.
    pub(crate) fn decode(
        &mut self,
        parameter: usize,
        read: &mut dyn FnMut(Json<'_>) -> Result<(), Misfit>,
    ) {
        let named = self.input().name_of(parameter).and_then(|name| self.members.get_mut(name));
        if let Some(value) = named.filter(|value| json::count(value) > MOST_COPIED) {
            let text = value.to_string();
            if read(Json::Owned(value.take())).is_ok() {
                return;
            }
            *value = json::parse(&text).unwrap_or_default();
        }
        let read = &mut |reader: Reader<'_>| read(Json::Lent(reader));
        self.input().read(parameter, &self.members, read, &mut self.findings);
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
