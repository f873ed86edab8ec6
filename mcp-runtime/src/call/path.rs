//! A request's ordered path to its client: all that one lock guards.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use serde_json::Value;

use super::drops::DropReason;
use super::lifecycle::{Destination, Lifecycle};
use super::meter::{Meter, Report};
use super::outbox::{Urgency, with_buffer};
use super::pace::Pace;
use super::responder::{Channel, Responder};
use super::warnings::Warnings;
use crate::error::Error;
use crate::model::Level;
use crate::wire::{Reply, RequestMeta, notifications};

/// Takes what a handler has to say once its request has been answered with a task. It never waits.
pub(crate) trait TaskOutput: Send + Sync {
    fn progress(&self, report: &Report, time_left: Option<Duration>);
    fn log(&self, level: Level, logger: &str, data: &Value);
    fn warnings(&self, warnings: &Warnings);
    fn settle(&self, reply: Result<Reply, Error>);
}

pub(super) struct Path {
    pub lifecycle: Lifecycle<Responder, Arc<dyn TaskOutput>>,
    pub meter: Option<Box<Meter>>,
    /// Absent until there is one, and unless the result is to show them.
    pub warnings: Option<Box<Warnings>>,
    /// The task that the call may become, if that is to have its logs from the start.
    pub coming_task: Option<Arc<dyn TaskOutput>>,
    /// Logs that were dropped and that the client has not been told of.
    pub lost_logs: u64,
    /// Wakes whoever polls the handler, when it is stopped.
    pub driver: Option<Waker>,
}

impl Path {
    pub fn new(responder: Option<Responder>) -> Self {
        Self {
            lifecycle: Lifecycle::new(responder),
            meter: None,
            warnings: None,
            coming_task: None,
            lost_logs: 0,
            driver: None,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.lifecycle.open_destination().is_some()
    }

    pub fn is_task(&self) -> bool {
        matches!(self.lifecycle.open_destination(), Some(Destination::Task(_)))
    }

    /// The channel to the client, or why a notification has none.
    pub fn channel(&self) -> Result<&Arc<dyn Channel>, DropReason> {
        match self.lifecycle.open_destination() {
            Some(Destination::Response(responder)) => Ok(&responder.channel),
            Some(Destination::Task(_)) => Err(DropReason::NoStream),
            None => Err(DropReason::RequestEnded),
        }
    }

    pub fn push(&self, message: &[u8], urgency: Urgency) -> Result<(), DropReason> {
        Ok(self.channel()?.notify(message, urgency)?)
    }

    /// Keeps a log for the result if it is a warning, and for a job's waits.
    pub fn keep_log(&mut self, level: Level, logger: &str, data: &Value) {
        let Some(destination) = self.lifecycle.open_destination() else { return };
        let mut warnings = (level >= Level::Warning).then(|| self.warnings.get_or_insert_default());
        if let Some(warnings) = &mut warnings {
            warnings.add(data);
        }
        if let Destination::Task(task) = destination {
            task.log(level, logger, data);
            if let Some(warnings) = warnings {
                task.warnings(warnings);
            }
        } else if let Some(task) = &self.coming_task {
            task.log(level, logger, data);
        }
    }

    /// Turns the output to a task, and tells that how things stand. Returns the responder.
    pub fn detach(&mut self, task: &Arc<dyn TaskOutput>) -> Option<Responder> {
        let responder = self.lifecycle.detach(task.clone())?;
        if let Some((report, time_left)) = self.meter.as_ref().and_then(|meter| meter.standing()) {
            task.progress(report, time_left);
        }
        if let Some(warnings) = &self.warnings {
            task.warnings(warnings);
        }
        Some(responder)
    }

    /// Sends the report that is held back. Returns whether it still is, for lack of room.
    pub fn flush_progress(&mut self, meta: &RequestMeta, urgency: Urgency) -> bool {
        let Some(mut meter) = self.meter.take() else { return false };
        let is_held = meter.flush(|report, pace| self.push_progress(meta, report, pace, urgency));
        self.meter = Some(meter);
        is_held
    }

    /// Repeats the latest progress.
    pub fn beat(&mut self, meta: &RequestMeta) {
        let mut meter = self.meter.take().unwrap_or_default();
        meter.beat(|report, pace| self.push_progress(meta, report, pace, Urgency::Ordinary));
        self.meter = Some(meter);
    }

    /// Returns `false` if the report should be tried again later.
    fn push_progress(
        &self,
        meta: &RequestMeta,
        report: &Report,
        pace: &Pace,
        urgency: Urgency,
    ) -> bool {
        if let Some(Destination::Task(task)) = self.lifecycle.open_destination() {
            task.progress(report, pace.time_left());
            return true;
        }
        let Some(token) = meta.progress_token() else { return true };
        with_buffer(|out| {
            let (amounts, message) = ((report.done, report.total), report.message.as_deref());
            notifications::write_progress(out, meta.revision, token, amounts, message);
            self.push(out, urgency) != Err(DropReason::QueueFull)
        })
    }
}
