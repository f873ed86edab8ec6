//! What is stored of a task, and the steps from one status to the next. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::settings::TaskSettings;
use crate::call::task::Notes;
use crate::call::task::job::JobState;
use crate::error::Error;
use crate::json::Object;
use crate::model::Revision;
use crate::wire::task::{Status, Task, timestamp};

/// Rises when an older release could no longer use a record. Older formats must stay readable.
const FORMAT: u64 = 2;
/// Has no `job`. Other tasks are still written in it, so that older replicas can serve them.
const FORMAT_WITHOUT_JOB: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    format: u64,
    /// Who started it. Empty where nobody is authenticated.
    pub principal: String,
    /// What the tool demanded of its caller, which every later request must still have.
    pub scopes: Vec<String>,
    /// Its name, for filters. The first release wrote none, and ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub task: Task,
    /// Answers that the handler has yet to collect, as JSON text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    answers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobState>,
}

impl Record {
    pub fn new(
        id: String,
        principal: &str,
        scopes: Vec<String>,
        job: Option<JobState>,
        settings: &TaskSettings,
    ) -> Self {
        let milliseconds = |period: Duration| period.as_millis().try_into().unwrap_or(u64::MAX);
        let now = timestamp();
        let task = Task {
            task_id: id,
            status: Status::Working,
            status_message: None,
            created_at: now.clone(),
            last_updated_at: now,
            ttl_ms: milliseconds(settings.lifetime),
            poll_interval_ms: milliseconds(settings.poll_interval),
            input_requests: BTreeMap::new(),
            result: None,
            error: None,
        };
        let format = if job.is_some() { FORMAT } else { FORMAT_WITHOUT_JOB };
        Self {
            format,
            principal: principal.into(),
            scopes,
            tool: None,
            task,
            answers: BTreeMap::new(),
            job,
        }
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Head {
            format: u64,
        }
        let damaged = |_| Error::internal("the task's record is damaged");
        match serde_json::from_str::<Head>(text).map_err(damaged)?.format {
            FORMAT_WITHOUT_JOB | FORMAT => serde_json::from_str(text).map_err(damaged),
            other => Err(Error::internal(format!(
                "the task's record has format {other}, and this release reads formats up to {FORMAT}"
            ))),
        }
    }

    pub fn encode(&self) -> Result<String, Error> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    /// Takes the answers to questions that are open, and says whether there were any.
    pub fn answer(&mut self, answers: &Object) -> bool {
        let before = self.task.input_requests.len();
        for (key, answer) in answers {
            if self.task.input_requests.remove(key).is_some() {
                self.answers.insert(key.clone(), answer.to_string());
            }
        }
        self.show_questions();
        self.task.input_requests.len() < before
    }

    /// Hands answers to the handler and takes over its notes. Says whether anything changed.
    pub fn follow(&mut self, notes: &mut Notes) -> bool {
        let changes = |job: &Option<JobState>| job.as_ref().map(|job| job.changes);
        let has_job_moved = changes(&self.job) != changes(&notes.job);
        self.job.clone_from(&notes.job);
        if let Some(outcome) = &notes.outcome {
            self.task.status_message.clone_from(&notes.message);
            match outcome {
                Ok(result) => self.complete(result.clone()),
                Err(error) => self.fail(error),
            }
            return true;
        }
        let answers = std::mem::take(&mut self.answers);
        for (key, answer) in &answers {
            if let Some((_, asker)) = notes.questions.remove(key) {
                let _ = asker.send(crate::json::parse(answer).unwrap_or_default());
            }
        }
        let is_current = answers.is_empty()
            && self.task.status_message == notes.message
            && self.task.input_requests.keys().eq(notes.questions.keys());
        if !is_current {
            let open = notes.questions.iter().map(|(key, (text, _))| (key.clone(), text.clone()));
            self.task.input_requests = open.collect();
            self.task.status_message.clone_from(&notes.message);
            self.show_questions();
        }
        !is_current || has_job_moved
    }

    fn show_questions(&mut self) {
        let is_asking = !self.task.input_requests.is_empty();
        self.task.status = if is_asking { Status::InputRequired } else { Status::Working };
    }

    fn complete(&mut self, result: Box<RawValue>) {
        self.end(Status::Completed);
        self.task.result = Some(result);
    }

    pub fn fail(&mut self, error: &Error) {
        self.end(Status::Failed);
        self.task.status_message = Some(error.to_string());
        self.task.error = Some(crate::wire::error_body(Some(Revision::NEWEST), error).1);
    }

    pub fn end(&mut self, status: Status) {
        self.task.status = status;
        self.task.input_requests.clear();
        self.answers.clear();
    }
}
