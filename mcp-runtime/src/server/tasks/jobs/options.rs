//! Makes a tool a job, for the macro and for tools that are built at run time.

use serde_json::Value;

use super::{joining, live, status, tools};
use crate::__private::Draft;
use crate::handler::{Definition, Supplement, TaskMode, Tool};
use crate::json::Object;
use crate::schema::widen;
use crate::wire::job::HOW_TO_GO_ON;

impl Tool {
    /// Lets a call go on past the [window](crate::Server::job_window), and answers it then with a
    /// status by which the model waits for the result. It implies a [`heartbeat`](Self::heartbeat)
    /// and [`show_warnings`](Self::show_warnings).
    #[must_use]
    pub fn job(mut self) -> Self {
        make_job(&mut self.0, false);
        self
    }

    /// As [`job`](Self::job), and a call with the same arguments as a running job of the same
    /// caller joins that. This is `job(join)`.
    #[must_use]
    pub fn joining_job(mut self) -> Self {
        make_job(&mut self.0, true);
        self
    }

    /// Makes it a [`job`](Self::job) whose progress, logs and end a person sees, with a Cancel
    /// button, in hosts that show apps.
    #[must_use]
    pub fn live(mut self) -> Self {
        if self.0.task != Some(TaskMode::Job) {
            make_job(&mut self.0, false);
        }
        live::make_live(&mut self.0);
        self
    }
}

impl Draft {
    #[doc(hidden)]
    pub fn job(&mut self, joins: bool) {
        make_job(&mut self.definition, joins);
    }

    #[doc(hidden)]
    pub fn live(&mut self) {
        live::make_live(&mut self.definition);
    }
}

fn make_job(tool: &mut Definition, joins: bool) {
    if tool.task.replace(TaskMode::Job).is_some_and(|mode| mode != TaskMode::Job) {
        tool.problems.push("a tool cannot be both a `task` and a `job`".into());
    }
    tool.shows_warnings = true;
    tool.heartbeat.get_or_insert(tools::HEARTBEAT);
    let start = joins.then_some(joining::start as _);
    if tool.supplement.replace(Supplement { list, start }).is_none() {
        tool.helpers.extend(tools::definitions());
    }
}

fn list(members: &mut Object) {
    if let Some(Value::String(description)) = members.get_mut("description") {
        *description = format!("{description}\n\n{HOW_TO_GO_ON}");
    }
    if let Some(schema) = members.get_mut("outputSchema") {
        *schema = widen::either(schema.take(), status::schema());
    }
}
