//! Takes each message from the server to whoever waits for it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::round::Core;
use super::watch::{Callbacks, Watch};
use super::{ClientBuilder, Log, Progress};
use crate::call::{DropLog, Flag};
use crate::jsonrpc::{self, Message};
use crate::sync::Mutex;
use crate::wire::{self, key, notifications};
use crate::{Direction, DropReason, Error, RequestId, json};

pub(crate) struct Inbox {
    pub settings: ClientBuilder,
    pub(super) runtime: Handle,
    pub(super) drops: DropLog,
    /// The callbacks that belong to no one call.
    pub(super) shared: Callbacks,
    pub(super) core: OnceLock<Weak<Core>>,
    pub ended: Flag,
    table: Mutex<Table>,
    has_seen_noise: OnceLock<()>,
}

#[derive(Default)]
struct Table {
    pending: HashMap<u64, Pending>,
    failure: Option<Error>,
}

struct Pending {
    watch: Arc<Watch>,
    reply: oneshot::Sender<Result<Value, Error>>,
    /// Its highest progress. Each round of an operation counts anew.
    done: f64,
}

impl Inbox {
    /// Must be called inside a runtime.
    pub fn new(settings: &ClientBuilder) -> Arc<Self> {
        let (drops, shared, core, ended, table, has_seen_noise) = Default::default();
        Arc::new(Self {
            settings: settings.clone(),
            runtime: Handle::current(),
            drops,
            shared,
            core,
            ended,
            table,
            has_seen_noise,
        })
    }

    pub(super) fn expect(
        &self,
        id: u64,
        watch: Arc<Watch>,
    ) -> Result<oneshot::Receiver<Result<Value, Error>>, Error> {
        let (reply, response) = oneshot::channel();
        let mut table = self.table.lock();
        table.failure.clone().map_or(Ok(()), Err)?;
        table.pending.insert(id, Pending { watch, reply, done: f64::NEG_INFINITY });
        Ok(response)
    }

    /// Fails if the connection has ended.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.table.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Gives the shared callbacks a moment to catch up. A slow one may be another call's, or be
    /// waiting for this very call, so it is not waited for.
    pub(super) async fn settle_shared(&self) {
        const MOMENT: Duration = Duration::from_millis(250);
        let _ = tokio::time::timeout(MOMENT, self.shared.settle(&self.runtime)).await;
    }

    /// Returns whether the request was still unanswered.
    pub(super) fn forget(&self, id: u64) -> bool {
        self.table.lock().pending.remove(&id).is_some()
    }

    /// Settles one request.
    pub fn resolve(&self, id: u64, outcome: Result<Value, Error>) {
        let pending = self.table.lock().pending.remove(&id);
        if let Some(pending) = pending {
            let _ = pending.reply.send(outcome);
        }
    }

    /// The connection has ended. Every request fails with this, now and later.
    pub fn fail(&self, error: Error) {
        let mut table = self.table.lock();
        let error = table.failure.get_or_insert(error).clone();
        table.pending.drain().for_each(|(_, pending)| drop(pending.reply.send(Err(error.clone()))));
        drop(table);
        self.ended.raise();
    }

    /// `stream_of` is the request on whose response the message came, where the transport tells.
    pub fn receive(self: &Arc<Self>, bytes: &[u8], stream_of: Option<u64>) {
        let bytes = &*crate::json::mend_surrogates(bytes);
        if let Err(error) = crate::footprint::check(bytes, self.settings.max_message_size) {
            return self.unreadable(bytes, &error);
        }
        match jsonrpc::split_batch(bytes) {
            Some(batch) => {
                batch.iter().for_each(|raw| self.receive_one(raw.get().as_bytes(), stream_of))
            }
            None => self.receive_one(bytes, stream_of),
        }
    }

    fn receive_one(self: &Arc<Self>, bytes: &[u8], stream_of: Option<u64>) {
        match Message::parse(bytes) {
            Message::Response { id, outcome } => {
                match id.and_then(|id| id.as_u64()).or(stream_of) {
                    Some(id) => self.resolve(id, outcome),
                    None => outcome.err().iter().for_each(|error| {
                        tracing::warn!("the server refused a message: {error:?}")
                    }),
                }
            }
            Message::Request(request) => {
                let watches = self.candidates(stream_of);
                self.with_core(|core| core.answer_request(request, watches));
            }
            Message::Notification { method, params: Ok(params) } => {
                if let Err(reason) =
                    self.notification(&method, params.into_object().into(), bytes.len(), stream_of)
                {
                    self.drops.inbound(&method, reason);
                }
            }
            Message::Notification { method, params: Err(error) } => {
                self.drops.report(
                    Direction::Inbound,
                    &method,
                    DropReason::BadParams,
                    &error.to_string(),
                );
            }
            Message::Malformed { error, .. } => self.unreadable(bytes, &error),
        }
    }

    /// Fails the request that an unreadable message answers, or skips the message if none is named.
    pub fn unreadable(&self, start: &[u8], error: &Error) {
        if let Some(id) = jsonrpc::answered_id(start) {
            return self.resolve(
                id,
                Err(Error::protocol(format!("the server's response is unreadable: {error}"))),
            );
        }
        let text = String::from_utf8_lossy(&start[..start.len().min(512)]);
        if self.has_seen_noise.set(()).is_ok() {
            tracing::warn!(
                "skipped output of the server that is no message ({error}): {:?}",
                json::excerpt(&text)
            );
        } else {
            tracing::debug!("skipped output of the server: {:?}", json::excerpt(&text));
        }
    }

    fn with_core(&self, act: impl FnOnce(Arc<Core>)) {
        if let Some(core) = self.core.get().and_then(Weak::upgrade) {
            act(core);
        }
    }

    fn watch(&self, id: Option<u64>) -> Option<Arc<Watch>> {
        self.table.lock().pending.get(&id?).map(|pending| pending.watch.clone())
    }

    /// The operations that a message may belong to.
    fn candidates(&self, stream_of: Option<u64>) -> Vec<Arc<Watch>> {
        let has_streams =
            self.core.get().and_then(Weak::upgrade).is_some_and(|core| core.link.has_streams());
        if has_streams {
            return self.watch(stream_of).into_iter().collect();
        }
        let table = self.table.lock();
        table
            .pending
            .values()
            .map(|pending| &pending.watch)
            .filter(|watch| watch.subject.is_some())
            .cloned()
            .collect()
    }

    fn notification(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        size: usize,
        stream_of: Option<u64>,
    ) -> Result<(), DropReason> {
        match method {
            notifications::PROGRESS => return self.progress(&params, size),
            notifications::LOG => return self.log(&params, size, stream_of),
            notifications::ACKNOWLEDGED => {
                let watch = self.watch(params["_meta"][key::SUBSCRIPTION].as_u64().or(stream_of));
                let watch = watch.ok_or(DropReason::RequestEnded)?;
                watch.state.lock().granted =
                    notifications::read_filter(params.get("notifications")).unwrap_or_default();
                watch.acknowledged.raise();
            }
            notifications::CANCELLED => {
                let id = RequestId::from_json(params["requestId"].clone())
                    .ok_or(DropReason::BadParams)?;
                self.with_core(|core| core.cancelled_by_server(&id));
            }
            _ => match wire::client::read_change(method, &params) {
                Some(change) => self.with_core(|core| core.changed(change)),
                None => return self.custom(method, params, size, stream_of),
            },
        }
        Ok(())
    }

    fn progress(&self, params: &Value, size: usize) -> Result<(), DropReason> {
        let progress = Progress::read(params).ok_or(DropReason::BadParams)?;
        let (mut table, token) = (self.table.lock(), params[key::PROGRESS_TOKEN].as_u64());
        let pending = token.and_then(|id| table.pending.get_mut(&id));
        let pending = pending.ok_or(DropReason::RequestEnded)?;
        let (watch, rises) = (pending.watch.clone(), progress.done() > pending.done);
        pending.done = pending.done.max(progress.done());
        drop(table);
        if !rises {
            // Some servers repeat a value to show that they are alive, and it does show that.
            watch.state.lock().active = Instant::now();
            return Err(DropReason::IllegalProgress);
        }
        watch.listeners.tap.iter().for_each(|tap| tap(notifications::PROGRESS, params));
        self.advance(&watch, progress, size)
    }

    pub(super) fn advance(
        &self,
        watch: &Arc<Watch>,
        progress: Progress,
        size: usize,
    ) -> Result<(), DropReason> {
        let mut state = watch.state.lock();
        (state.progress, state.active) = (Some(progress.clone()), Instant::now());
        drop(state);
        if watch.listeners.on_progress.is_none() {
            return Ok(());
        }
        let called = watch.clone();
        watch.callbacks.run(&self.runtime, size, move || {
            called
                .listeners
                .on_progress
                .iter()
                .for_each(|callback| callback.lock()(progress.clone()));
        })
    }

    fn log(
        self: &Arc<Self>,
        params: &Value,
        size: usize,
        stream_of: Option<u64>,
    ) -> Result<(), DropReason> {
        let mut log = Log::read(params).ok_or(DropReason::BadParams)?;
        let mut candidates = self.candidates(stream_of);
        let is_named = |watch: &Arc<Watch>| watch.subject.as_deref() == log.logger();
        if candidates.iter().any(is_named) {
            candidates.retain(is_named);
        }
        candidates
            .iter()
            .flat_map(|watch| &watch.listeners.tap)
            .for_each(|tap| tap(notifications::LOG, params));
        let on_log = self.settings.on_log.clone();
        let [watch] = candidates.as_slice() else {
            let on_log = on_log.ok_or(DropReason::Unhandled)?;
            return self.run_shared(&candidates, size, move || on_log(log));
        };
        if on_log.is_none() && watch.listeners.on_log.is_none() {
            return watch.listeners.tap.as_ref().map(drop).ok_or(DropReason::Unhandled);
        }
        log.operation = Some(watch.id);
        let called = watch.clone();
        watch.callbacks.run(&self.runtime, size, move || {
            on_log.iter().for_each(|callback| callback(log.clone()));
            called.listeners.on_log.iter().for_each(|callback| callback.lock()(log.clone()));
        })
    }

    fn custom(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        size: usize,
        stream_of: Option<u64>,
    ) -> Result<(), DropReason> {
        let candidates = self.candidates(stream_of);
        let tapped = candidates
            .iter()
            .flat_map(|watch| &watch.listeners.tap)
            .map(|tap| tap(method, &params))
            .count();
        if !self.settings.receivers.handle(method) {
            return if tapped > 0 { Ok(()) } else { Err(DropReason::Unhandled) };
        }
        let (this, method) = (self.clone(), method.to_owned());
        self.run_shared(&candidates, size, move || {
            this.settings.receivers.deliver(&method, &params, &this.drops)
        })
    }

    fn run_shared(
        &self,
        candidates: &[Arc<Watch>],
        size: usize,
        callback: impl FnOnce() + Send + 'static,
    ) -> Result<(), DropReason> {
        candidates.iter().for_each(|watch| watch.state.lock().awaits_shared_callbacks = true);
        self.shared.run(&self.runtime, size, callback)
    }

    /// Passes on a line of a child's stderr.
    pub fn stderr(&self, line: String) {
        match self.settings.on_stderr.clone() {
            Some(callback) => {
                // Lines that are too far ahead of the callback are lost, rather than block the child.
                let _ = self.shared.run(&self.runtime, line.len() + 1, move || callback(line));
            }
            None => tracing::debug!(target: "mcp::stderr", "{line:?}"),
        }
    }
}
