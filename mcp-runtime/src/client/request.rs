//! A call that is being put together.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::round::Core;
use super::watch::{Listeners, Tap, Watch};
use super::{Client, Log, Progress};
use crate::error::{Error, code};
use crate::json::{self, Object};
use crate::model::Kind;
use crate::sync::Mutex;
use crate::wire::{Change, Method};

/// A call of a tool, prompt or resource. It starts when it is awaited, and dropping its future
/// cancels it.
///
/// Its callbacks run in order on a blocking thread, and have all run when it resolves.
#[must_use = "a request is sent only when it is awaited"]
pub struct Request<T> {
    pub(super) draft: Draft,
    pub(super) read: fn(Value) -> Result<T, Error>,
}

pub(super) struct Draft {
    client: Client,
    method: Method,
    #[cfg(feature = "tasks")]
    pub follows_task: bool,
    subject: String,
    params: Result<Object, Error>,
    listeners: Listeners,
    idle_timeout: Duration,
    timeout: Duration,
}

impl<T> Request<T> {
    /// Receives the call's progress.
    pub fn on_progress(mut self, callback: impl FnMut(Progress) + Send + 'static) -> Self {
        self.draft.listeners.on_progress = Some(Mutex::new(Box::new(callback)));
        self
    }

    /// Receives the logs that are known to be the call's; see [`Log::operation`].
    pub fn on_log(mut self, callback: impl FnMut(Log) + Send + 'static) -> Self {
        self.draft.listeners.on_log = Some(Mutex::new(Box::new(callback)));
        self
    }

    /// Sets how long the call may go without progress. Time spent on its questions does not count.
    pub fn idle_timeout(mut self, period: Duration) -> Self {
        self.draft.idle_timeout = period;
        self
    }

    /// Sets how long the call may take, whatever its progress.
    pub fn timeout(mut self, period: Duration) -> Self {
        self.draft.timeout = period;
        self
    }

    /// Adds an entry to the request's `_meta`, such as `traceparent`.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        if let Ok(params) = &mut self.draft.params {
            json::object_at(params, "_meta").insert(key.into(), value.into());
        }
        self
    }

    pub(crate) fn tap(mut self, tap: Tap) -> Self {
        self.draft.listeners.tap = Some(tap);
        self
    }
}

/// Keeps an operation in the client's list.
struct Listed<'a>(&'a Core, u64);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.operations.lock().remove(&self.1);
    }
}

impl Draft {
    pub fn new(
        client: &Client,
        kind: Kind,
        subject: String,
        arguments: Result<Value, String>,
    ) -> Self {
        let member = Method::Invoke(kind).subject().unwrap_or_default();
        let mut params = Object::from_iter([(member.into(), subject.clone().into())]);
        let params = match arguments {
            Ok(Value::Null) if kind == Kind::Resource => Ok(params),
            Ok(arguments @ (Value::Object(_) | Value::Null)) => {
                params.insert("arguments".into(), json::object(arguments).into());
                Ok(params)
            }
            Ok(_) => Err("they must be a JSON object".to_owned()),
            Err(problem) => Err(problem),
        };
        let params = params.map_err(|why| {
            Error::local(crate::ErrorKind::InvalidParams, format!("bad arguments: {why}"))
        });
        Self::of(client, Method::Invoke(kind), subject, params)
    }

    #[cfg(feature = "tasks")]
    pub fn resuming(client: &Client, task_id: String) -> Self {
        Self::of(client, Method::Task(crate::wire::TaskAction::Get), task_id, Ok(Object::new()))
    }

    fn of(client: &Client, method: Method, subject: String, params: Result<Object, Error>) -> Self {
        let settings = &client.core().inbox.settings;
        let (idle_timeout, timeout) = (settings.idle_timeout, settings.timeout);
        Self {
            client: client.clone(),
            method,
            #[cfg(feature = "tasks")]
            follows_task: true,
            subject,
            params,
            listeners: Listeners::default(),
            idle_timeout,
            timeout,
        }
    }

    async fn run(self) -> Result<Value, Error> {
        let (core, params) = (self.client.core(), self.params?);
        let topic = (self.method == Method::Invoke(Kind::Resource))
            .then(|| Change::Resource(self.subject.clone()));
        let watch = core.watch(self.method, Some(self.subject), self.listeners);
        core.operations.lock().insert(watch.id, watch.clone());
        let _listed = Listed(core, watch.id);
        let work = async {
            match core.fetch(&watch, params.clone(), topic).await {
                // The server has not run the call, and its list says which headers it wants.
                // Elsewhere than on modern HTTP, that code may mean anything.
                Err(error)
                    if error.code() == Some(code::HEADER_MISMATCH)
                        && self.method == Method::Invoke(Kind::Tool)
                        && core.mirrors_arguments() =>
                {
                    core.cache.invalidate(core.server, Some(&Change::List(Kind::Tool)));
                    self.client.list_tools().await?;
                    core.fetch(&watch, params, None).await
                }
                outcome => outcome,
            }
        };
        #[cfg(feature = "tasks")]
        let work = async {
            match (self.method, &watch.subject) {
                (Method::Task(_), Some(id)) => self.client.follow_task(&watch, id, false).await?,
                _ if self.follows_task => self.client.through_task(&watch, work.await?).await,
                _ => work.await,
            }
        };
        let started = tokio::time::Instant::now();
        let outcome = watch.bound(self.idle_timeout, self.timeout, work).await;
        // A callback that hangs must not outlast the limit that nothing resets.
        let _ = tokio::time::timeout(
            self.timeout.saturating_sub(started.elapsed()),
            settle(core, &watch),
        )
        .await;
        outcome
    }
}

async fn settle(core: &Core, watch: &Arc<Watch>) {
    watch.callbacks.settle(&core.inbox.runtime).await;
    if watch.state.lock().awaits_shared_callbacks {
        core.inbox.settle_shared().await;
    }
}

impl<T: 'static> IntoFuture for Request<T> {
    type Output = Result<T, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { draft, read } = self;
        Box::pin(async move { read(draft.run().await?) })
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("name", &self.draft.subject).finish_non_exhaustive()
    }
}
