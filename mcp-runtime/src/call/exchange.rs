//! One request and its ordered path to the client.
//!
//! Everything that a request sends passes one lock, and its end is recorded under that lock. That
//! is why nothing follows the response or a cancellation, whichever thread tries.

use std::collections::hash_map::Entry;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use super::mask::Mask;
use super::meter::Meter;
use super::session::READING_TIME;
use super::{
    DropReason, Environment, Flag, Outbox, Refused, Responder, Session, Urgency, with_buffer,
};
use crate::error::{Error, code};
use crate::sync::Mutex;
use crate::wire::{self, LogFilter, Reply, RequestMeta, notifications};
use crate::{Level, RequestId};

pub(crate) struct Exchange {
    pub id: RequestId,
    pub meta: RequestMeta,
    pub session: Arc<Session>,
    pub origin: super::Origin,
    /// The handler's name.
    pub name: Arc<str>,
    pub(super) path: Mutex<Path>,
    /// Raised when the handler should stop, which a normal return does not do.
    pub(super) stopped: Flag,
    pub(super) wants_progress: AtomicBool,
    pub(super) is_being_polled: AtomicBool,
    #[cfg(feature = "elicit")]
    pub(super) questions: super::input_requests::Questions,
    #[cfg(feature = "tasks")]
    pub(super) task: super::task::Slot,
}

#[derive(Default)]
pub(super) struct Path {
    /// Gone once the request has been answered or cancelled.
    pub responder: Option<Responder>,
    /// The request was answered with a task, which takes what the handler still has to say.
    pub is_task: bool,
    /// The outcome is decided, and only the response may still be sent.
    pub concluded: bool,
    /// The handler is being stopped, and whoever stops it will answer.
    pub interrupted: bool,
    pub meter: Option<Box<Meter>>,
    /// Logs that were dropped and that the client has not been told of.
    pub lost_logs: u64,
    /// Shielded or blocking work that is running.
    pub unstoppable: u32,
    /// How much of that work lives inside the handler's future, which must then be kept.
    pub anchors: u32,
    pub driver: Option<Waker>,
}

impl Path {
    pub fn is_open(&self) -> bool {
        !self.concluded && (self.responder.is_some() || self.is_task)
    }

    fn outbox(&self) -> Option<&Arc<Outbox>> {
        self.responder.as_ref().filter(|_| !self.concluded).map(Responder::outbox)
    }

    pub fn push(&self, message: &[u8], urgency: Urgency) -> Result<(), DropReason> {
        match self.outbox() {
            Some(outbox) => Ok(outbox.push(message, urgency)?),
            None if self.is_open() => Err(DropReason::NoStream),
            None => Err(DropReason::RequestEnded),
        }
    }
}

impl From<Refused> for DropReason {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Full => Self::QueueFull,
            Refused::Closed => Self::NoStream,
        }
    }
}

/// Counts a request as in flight.
pub(crate) struct Working(pub Arc<Exchange>);

impl Working {
    fn new(exchange: Arc<Exchange>) -> Self {
        exchange.env().working.enter();
        Self(exchange)
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        // Only a runtime that is shutting down drops a request that has no outcome.
        let path = self.0.path.lock();
        let is_abandoned = path.is_open() && !path.interrupted;
        drop(path);
        if is_abandoned {
            self.0.cancel();
            #[cfg(feature = "tasks")]
            self.0.abandon_task();
        }
        self.0.env().working.leave();
    }
}

impl Exchange {
    pub fn new(id: RequestId, meta: RequestMeta, session: Arc<Session>, name: Arc<str>) -> Self {
        Self {
            wants_progress: AtomicBool::new(meta.progress_token().is_some()),
            id,
            meta,
            session,
            origin: super::Origin::default(),
            name,
            path: Mutex::default(),
            stopped: Flag::default(),
            is_being_polled: AtomicBool::new(false),
            #[cfg(feature = "elicit")]
            questions: Default::default(),
            #[cfg(feature = "tasks")]
            task: Default::default(),
        }
    }

    /// Puts the request in flight, or answers it with the reason why not.
    pub fn open(mut self, responder: Responder) -> Option<Working> {
        self.origin = responder.origin.clone();
        let this = Arc::new(self);
        let env = this.env();
        let mut unanswered = env.unanswered.lock();
        let refusal = match unanswered.entry((this.session.id, this.id.clone())) {
            Entry::Occupied(_) => {
                Error::coded(code::INVALID_REQUEST, "a request with this id is still in flight")
            }
            Entry::Vacant(_) if env.working.count() >= env.limits.in_flight => {
                Error::internal(format!(
                    "the server is busy with {} requests, its `max_in_flight`; this one was not started",
                    env.limits.in_flight
                ))
            }
            Entry::Vacant(slot) => {
                this.path.lock().responder = Some(responder);
                return Some(Working::new(slot.insert(this.clone()).clone()));
            }
        };
        drop(unanswered);
        responder.refuse(Some(this.meta.revision), Some(&this.id), &refusal);
        None
    }

    #[inline]
    pub fn env(&self) -> &Environment {
        &self.session.env
    }

    pub fn mask(&self) -> Mask<'_> {
        self.env().shared.secrets.with(self.origin.token())
    }

    /// The least level that the client wants.
    #[inline]
    pub(super) fn log_threshold(&self) -> Option<Level> {
        match self.meta.logs {
            LogFilter::Session => Some(self.session.level()),
            LogFilter::From(level) => Some(level),
            LogFilter::Nothing => None,
        }
    }

    /// Queues a notification, if the request is still open and there is room.
    pub(super) fn push(&self, message: &[u8], urgency: Urgency) -> Result<(), DropReason> {
        let mut path = self.path.lock();
        if path.lost_logs > 0 && path.outbox().is_some_and(|outbox| outbox.has_room()) {
            self.admit_losses(&mut path);
        }
        path.push(message, urgency)
    }

    /// Queues a notification, waiting for room if need be.
    pub async fn send(&self, message: &[u8], urgency: Urgency) -> Result<(), DropReason> {
        loop {
            match self.push(message, urgency) {
                Err(DropReason::QueueFull) => {
                    let outbox =
                        self.path.lock().outbox().cloned().ok_or(DropReason::RequestEnded)?;
                    super::race(outbox.room(), self.stopped.raised())
                        .await
                        .ok_or(DropReason::RequestEnded)?;
                }
                outcome => return outcome,
            }
        }
    }

    fn admit_losses(&self, path: &mut Path) {
        let lost = std::mem::take(&mut path.lost_logs);
        let level = self.log_threshold().unwrap_or(Level::Warning).max(Level::Warning);
        let text = format!("{lost} log messages were dropped because the client fell behind");
        self.push_own_log(path, level, &text);
    }

    fn push_own_log(&self, path: &Path, level: Level, text: &str) {
        with_buffer(|out| {
            notifications::write_log(out, level, &self.name, text);
            let _ = path.push(out, Urgency::Essential);
        });
    }

    /// Answers the request, unless it has an outcome already. `failure` is logged first.
    ///
    /// Seldom, the response must wait; it then leaves when the returned future is awaited.
    #[must_use]
    pub fn finish(
        &self,
        failure: Option<String>,
        reply: Result<Reply, Error>,
    ) -> Option<Pin<Box<impl Future<Output = ()> + use<'_>>>> {
        let Some(unread) = self.conclude(failure)? else {
            self.respond(reply);
            return None;
        };
        Some(Box::pin(async move {
            self.session.let_client_read(&unread).await;
            self.respond(reply);
        }))
    }

    /// Closes the path, after what was held back. Returns `None` if someone else did, and
    /// otherwise the outbox if the result must be kept apart from progress in it.
    fn conclude(&self, mut failure: Option<String>) -> Option<Option<Arc<Outbox>>> {
        failure.iter_mut().for_each(|text| self.mask().text(text));
        #[cfg(feature = "elicit")]
        self.end_questions();
        let mut path = self.path.lock();
        if !path.is_open() {
            return None;
        }
        self.flush_progress(&mut path, Urgency::Essential);
        if path.lost_logs > 0 {
            self.admit_losses(&mut path);
        }
        if let Some(text) = failure.as_ref().filter(|_| self.wants_log(Level::Error)) {
            self.push_own_log(&path, Level::Error, text);
        }
        let keep_apart = self.session.is_stream
            && self.meta.revision.has_sessions()
            && path.meter.as_ref().is_some_and(|meter| meter.sent_within(READING_TIME));
        let unread = path.outbox().filter(|_| keep_apart).cloned();
        path.concluded = true;
        drop(path);
        failure.iter().for_each(|text| super::log::trace_log(Level::Error, &self.name, text));
        Some(unread)
    }

    /// Sends the response at once, unless one was sent or the request was cancelled.
    fn respond(&self, reply: Result<Reply, Error>) {
        match self.close_path() {
            Some(responder) => self.send_response(responder, reply),
            #[cfg(feature = "tasks")]
            None => self.settle_task(reply),
            #[cfg(not(feature = "tasks"))]
            None => {}
        }
    }

    pub(super) fn send_response(&self, responder: Responder, reply: Result<Reply, Error>) {
        let revision = self.meta.revision;
        match reply {
            Ok(mut reply) => with_buffer(|out| {
                self.mask_failure(&mut reply);
                wire::write_response(out, revision, &self.env().identity, &self.id, reply);
                responder.send(out, None);
            }),
            Err(error) => responder.refuse(Some(revision), Some(&self.id), &self.mask_error(error)),
        }
    }

    pub(super) fn mask_failure(&self, reply: &mut Reply) {
        if let Reply::Tool(output) = reply
            && output.is_error
        {
            output
                .content
                .iter_mut()
                .filter_map(|block| block.text_mut())
                .for_each(|t| self.mask().text(t));
        }
    }

    pub(super) fn mask_error(&self, mut error: Error) -> Error {
        if let Some(mut data) = error.data().cloned() {
            self.mask().value(&mut data);
            error = error.with_data(data);
        }
        let mut message = error.to_string();
        self.mask().text(&mut message);
        error.with_message(message)
    }

    /// The id is free again before the client can learn that the request has ended.
    fn close_path(&self) -> Option<Responder> {
        let responder = self.path.lock().responder.take()?;
        self.env().unanswered.lock().remove(&(self.session.id, self.id.clone()));
        Some(responder)
    }

    /// Stops the handler. Nothing more is sent, and no response. A task is out of its reach.
    pub fn cancel(&self) {
        if self.close_path().is_some() {
            self.stop();
        }
    }

    /// Tells the handler to stop.
    pub(super) fn stop(&self) {
        let mut path = self.path.lock();
        self.stopped.raise();
        let driver = path.driver.take();
        drop(path);
        driver.into_iter().for_each(Waker::wake);
    }

    /// Ends a request whose handler is still running, with `cause` as the start of the explanation.
    pub async fn interrupt(
        self: Arc<Self>,
        cause: String,
        reply: fn(String) -> Result<Reply, Error>,
    ) {
        let runs_on = {
            let mut path = self.path.lock();
            if !path.is_open() {
                return;
            }
            path.interrupted = true;
            path.unstoppable > 0 || self.is_being_polled.load(Relaxed)
        };
        let _working = Working::new(self.clone());
        self.stop();
        let text = if runs_on {
            format!(
                "{cause}. Its work is still running and may yet complete, so check before repeating it."
            )
        } else {
            format!("{cause} and was stopped. What it had done by then has not been undone.")
        };
        if let Some(waiting) = self.finish(Some(text.clone()), reply(text)) {
            waiting.await;
        }
    }
}
