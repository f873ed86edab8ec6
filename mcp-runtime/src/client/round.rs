//! One request's way to its result: the round trip, the rounds of questions, and the cache.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use super::cache::{Key, normalized};
use super::follow::Following;
use super::link::{Credentials, Digest};
use super::retry::Renewals;
use super::watch::{Answering, Listeners, Watch};
use super::{Cache, Inbox, Link, LinkError, Outgoing};
use crate::call::race;
use crate::error::{Error, code, describe};
use crate::json::{self, Object};
use crate::jsonrpc::{self, Request};
use crate::schema::HeaderParam;
use crate::sync::{Mutex, RwLock};
use crate::wire::client::{Agreement, Round};
use crate::wire::{self, Change, Method, key, notifications};
use crate::{ErrorKind, RequestId, Revision};

/// A server that never stops asking would otherwise keep a call going until its timeout.
const MOST_ROUNDS: usize = 64;
/// The most questions of a legacy server that may be open at once.
const MOST_OPEN_QUESTIONS: usize = 256;
/// The bytes of unsent replies to a server that keeps asking and does not read.
pub(super) const ROOM_FOR_REPLIES: usize = 16 << 20;
/// What a reply counts for beside its text. On HTTP it takes a connection.
const REPLY_OVERHEAD: usize = 64 << 10;
/// A message that no caller waits for is given up after this long.
const SENDING_TIME: Duration = Duration::from_secs(30);
/// A closing client waits no longer than this for its cancellations to go out.
pub(super) const PARTING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Core {
    pub inbox: Arc<Inbox>,
    pub link: Arc<dyn Link>,
    pub cache: Cache,
    pub server: Digest,
    pub agreement: RwLock<Agreement>,
    pub renewals: tokio::sync::Mutex<Renewals>,
    pub following: Following,
    pub operations: Mutex<BTreeMap<u64, Arc<Watch>>>,
    /// The arguments that each listed tool wants in headers.
    pub header_params: Mutex<HashMap<String, Arc<[HeaderParam]>>>,
    pub last_id: AtomicU64,
    /// Read-locked by each message that must still go out before the connection is closed.
    pub parting: Arc<tokio::sync::RwLock<()>>,
    pub open_questions: Mutex<HashMap<RequestId, AbortHandle>>,
    pub room_for_replies: Arc<Semaphore>,
}

/// Cancels a request that is dropped unanswered.
struct Unanswered<'a> {
    core: &'a Arc<Core>,
    id: u64,
    /// Otherwise closing its response says so, or the server may not know the notification.
    notifies: bool,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.core.inbox.forget(self.id) && self.notifies {
            let params = json::object(json!({ "requestId": self.id }));
            self.core.send_soon(
                notifications::CANCELLED,
                jsonrpc::encode_call(None, notifications::CANCELLED, &params),
                None,
            );
        }
    }
}

/// Why a callback failed is the program's business, and may be secret. A protocol error is not.
fn keep_private(error: Error) -> Error {
    if error.code().is_some() {
        return error;
    }
    tracing::warn!("{error}");
    Error::internal("the client failed to answer")
}

impl Core {
    pub fn revision(&self) -> Revision {
        self.agreement.read().revision
    }

    /// Whether tools can want their arguments repeated in headers.
    pub fn mirrors_arguments(&self) -> bool {
        self.link.has_streams() && !self.revision().has_sessions()
    }

    pub fn watch(
        &self,
        method: Method,
        subject: Option<String>,
        listeners: Listeners,
    ) -> Arc<Watch> {
        Watch::new(self.last_id.fetch_add(1, Relaxed) + 1, method.name(), subject, listeners)
    }

    /// Sends a notification, or with an empty method a response.
    pub async fn send(&self, method: &str, body: Vec<u8>) -> Result<(), LinkError> {
        let mut credentials = self.link.clone().credentials(None).await?;
        self.authorized(&mut credentials, |given| self.send_once(method, body.clone(), given)).await
    }

    pub async fn send_once(
        &self,
        method: &str,
        body: Vec<u8>,
        credentials: Credentials,
    ) -> Result<(), LinkError> {
        let (method, revision, params, header_params) =
            (method.into(), self.revision(), Arc::default(), Arc::default());
        self.link
            .clone()
            .send(Outgoing { body, id: None, method, params, revision, credentials, header_params })
            .await
    }

    /// Sends without waiting, and on a byte stream before whatever is sent next.
    fn send_soon(
        self: &Arc<Self>,
        method: &'static str,
        body: Vec<u8>,
        room: Option<OwnedSemaphorePermit>,
    ) {
        let (core, _runtime) = (self.clone(), self.inbox.runtime.enter());
        let parting = self
            .parting
            .clone()
            .try_read_owned()
            .ok()
            .filter(|_| method == notifications::CANCELLED && self.link.has_streams());
        let mut sending = Box::pin(async move {
            let _ = tokio::time::timeout(SENDING_TIME, core.send(method, body)).await;
            drop((room, parting));
        });
        if self.link.has_streams()
            || sending.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            self.inbox.runtime.spawn(sending);
        }
    }

    /// One request and its response.
    pub async fn round_trip(
        self: &Arc<Self>,
        watch: &Arc<Watch>,
        mut params: Object,
        credentials: Credentials,
    ) -> Result<Value, LinkError> {
        let (id, revision, settings) =
            (self.last_id.fetch_add(1, Relaxed) + 1, self.revision(), &self.inbox.settings);
        let listeners = &watch.listeners;
        let hears_logs =
            settings.on_log.is_some() || listeners.on_log.is_some() || listeners.tap.is_some();
        let level = Some(settings.log_level)
            .filter(|_| hears_logs && watch.method != Method::Listen.name());
        wire::client::declare(&mut params, revision, &settings.info, &settings.capabilities, level);
        if watch.subject.is_some() {
            json::object_at(&mut params, "_meta").insert(key::PROGRESS_TOKEN.into(), id.into());
        }
        let tool = watch
            .subject
            .as_ref()
            .filter(|_| watch.method == Method::Invoke(crate::model::Kind::Tool).name());
        let header_params =
            tool.and_then(|name| self.header_params.lock().get(name).cloned()).unwrap_or_default();
        let body = jsonrpc::encode_call(Some(id), watch.method, &params);
        let (method, params) = (watch.method.into(), Arc::new(params));

        let response = self.inbox.expect(id, watch.clone())?;
        let is_opening = [Method::Initialize, Method::Discover]
            .iter()
            .any(|method| method.name() == watch.method);
        let notifies = !is_opening && (revision.has_sessions() || !self.link.has_streams());
        let mut unanswered = Unanswered { core: self, id, notifies };
        let sending = self.link.clone().send(Outgoing {
            body,
            id: Some(id),
            method,
            params,
            revision,
            credentials,
            header_params,
        });
        let (mut response, mut failure) = (response, None);
        let failing = async {
            failure = sending.await.err();
            if failure.is_none() {
                std::future::pending::<()>().await;
            }
        };
        let outcome = race(&mut response, failing)
            .await
            .and_then(Result::ok)
            .or_else(|| response.try_recv().ok());
        unanswered.notifies &= matches!(failure, Some(LinkError::Failed(_)));
        match (outcome, failure) {
            (Some(outcome), _) => Ok(outcome?),
            (None, failure) => {
                Err(failure.unwrap_or_else(|| Error::connection("the connection has ended").into()))
            }
        }
    }

    /// A round trip that is repeated only if the server is known not to have looked at the request.
    /// `credentials` is left as what the result was fetched with.
    pub async fn exchange(
        self: &Arc<Self>,
        watch: &Arc<Watch>,
        params: &Object,
        credentials: &mut Credentials,
    ) -> Result<Value, Error> {
        self.in_session(credentials, |given| self.round_trip(watch, params.clone(), given)).await
    }

    /// A request through all its rounds. With a `topic`, the result may be cached until that changes.
    pub async fn fetch(
        self: &Arc<Self>,
        watch: &Arc<Watch>,
        mut params: Object,
        topic: Option<Change>,
    ) -> Result<Value, Error> {
        let mut credentials = self.link.clone().credentials(None).await?;
        let (mut storing, is_resource) = (None, matches!(topic, Some(Change::Resource(_))));
        if let Some(topic) = topic {
            self.inbox.check()?;
            let request = format!("{} {} {}", self.revision(), watch.method, normalized(&params));
            let key = Key { server: self.server, context: Some(credentials.context), request };
            // Also for a hit, since the client that fetched it may be gone.
            let is_followed = self.follow_for_cache(&topic);
            if let Some(result) = self.cache.get(&key) {
                return Ok(result);
            }
            if is_resource {
                self.following.settle().await;
            }
            storing = is_followed.then(|| (self.cache.begin(self.server, topic), key));
        }
        for round in 0..MOST_ROUNDS {
            let may_be_task = watch.method == Method::Invoke(crate::model::Kind::Tool).name();
            match Round::read(self.exchange(watch, &params, &mut credentials).await?, may_be_task)?
            {
                Round::Complete(result) => {
                    if is_resource {
                        self.following.note_read(wire::client::cache_hint(&result).ttl);
                    }
                    if let Some((fetch, key)) = storing.filter(|_| round == 0) {
                        fetch.store(Key { context: Some(credentials.context), ..key }, &result);
                    }
                    return Ok(result);
                }
                Round::Questions(questions, state) => {
                    params.retain(|name, _| name != "inputResponses" && name != "requestState");
                    params.extend(state.map(|state| ("requestState".into(), state)));
                    if questions.is_empty() {
                        tokio::time::sleep(Duration::from_millis(10 << round.min(7))).await;
                    } else {
                        params.insert(
                            "inputResponses".into(),
                            self.answer_all(watch, questions).await?.into(),
                        );
                    }
                    credentials = self.link.clone().credentials(None).await?;
                }
            }
        }
        Err(Error::protocol(format!("the server still wants input after {MOST_ROUNDS} rounds")))
    }

    pub async fn answer_all(&self, watch: &Arc<Watch>, questions: Object) -> Result<Object, Error> {
        let (_answering, mut answers) = (Answering::new(watch.clone()), Object::new());
        for (key, question) in questions {
            let method = question["method"].as_str().unwrap_or_default();
            answers.insert(key, self.answer(method, question["params"].clone()).await?);
        }
        Ok(answers)
    }

    async fn answer(&self, method: &str, params: Value) -> Result<Value, Error> {
        let answerer = self.inbox.settings.answerers.get(method).cloned().ok_or_else(|| {
            let message = format!(
                "the server asks for {:?}, which this client has no callback for",
                json::excerpt(method)
            );
            Error::local(ErrorKind::Unsupported, message)
        })?;
        // In a task of its own, a panic fails only this question.
        let (revision, mut task) = (self.revision(), tokio::task::JoinSet::new());
        task.spawn(async move { answerer(params, revision).await });
        let problem = match task.join_next().await {
            Some(Ok(Ok(answer))) => return Ok(answer),
            Some(Ok(Err(error))) => match Error::chosen_in(error.as_ref()) {
                Some(chosen) => return Err(chosen.clone()),
                None => describe(error.as_ref()),
            },
            _ => "its callback panicked".into(),
        };
        Err(Error::local(ErrorKind::Internal, format!("`{method}` was not answered: {problem}")))
    }

    /// Answers a request of a legacy server. `watches` are the operations that it may hold up.
    pub fn answer_request(self: Arc<Self>, request: Request<'_>, watches: Vec<Arc<Watch>>) {
        let (id, method, params) =
            (request.id, request.method.into_owned(), request.params.into_object());
        let mut open = self.open_questions.lock();
        let outcome = match method.as_str() {
            "ping" => Ok(json!({})),
            _ if !self.inbox.settings.answerers.contains_key(method.as_str()) => {
                Err(Method::unserved(&method))
            }
            _ if open.len() >= MOST_OPEN_QUESTIONS || open.contains_key(&id) => Err(Error::coded(
                code::INVALID_REQUEST,
                "too many questions are open, or one with this id",
            )),
            _ => {
                let answering: Vec<_> = watches.into_iter().map(Answering::new).collect();
                let (core, key) = (self.clone(), id.clone());
                let task = self.inbox.runtime.spawn(async move {
                    let outcome =
                        race(core.answer(&method, params.into()), core.inbox.ended.raised()).await;
                    drop(answering);
                    // It stays open until it is sent, which bounds the answers that nobody reads.
                    if let Some(outcome) = outcome {
                        core.send_answer(&id, outcome.map_err(keep_private)).await;
                    }
                    core.open_questions.lock().remove(&id);
                });
                open.insert(key, task.abort_handle());
                return;
            }
        };
        drop(open);
        let response = wire::client::response(&id, self.revision(), outcome);
        let cost = u32::try_from(response.len() + REPLY_OVERHEAD).unwrap_or(u32::MAX);
        match self.room_for_replies.clone().try_acquire_many_owned(cost) {
            Ok(room) => self.send_soon("", response, Some(room)),
            Err(_) => self.inbox.drops.inbound(&method, crate::DropReason::QueueFull),
        }
    }

    async fn send_answer(&self, id: &RequestId, outcome: Result<Value, Error>) {
        let sending = self.send("", wire::client::response(id, self.revision(), outcome));
        let problem = match tokio::time::timeout(SENDING_TIME, sending).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Error::from(error).to_string(),
            Err(_) => "the server does not read it".into(),
        };
        tracing::warn!("the answer to a question was not delivered: {problem}");
    }

    /// A legacy server withdraws a question so, and a modern one ends a listen stream.
    pub fn cancelled_by_server(&self, id: &RequestId) {
        if self.revision().has_sessions() {
            self.open_questions.lock().remove(id).inspect(AbortHandle::abort);
        } else if let Some(id) = id.as_u64() {
            self.inbox.resolve(id, Err(Error::cancelled()));
        }
    }
}
