//! A call that is being put together.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use serde_json::Value;

use super::feedback::{Log, Progress};
use super::handle::{Client, Parts};
use super::invocation::{Procedure, invoke_and_follow};
use super::tracker::{Listeners, Tap};
use crate::error::{Error, ErrorKind};
use crate::json::{self, Object};
use crate::model::{Kind, ToolOutput};
use crate::sync::Mutex;
use crate::wire::Method;

/// A call of a tool, prompt or resource. It starts when it is awaited, and dropping its future
/// cancels it.
///
/// Its callbacks run in order on a blocking thread, and have all run when it resolves.
///
/// ```
/// # async fn example(client: mcp::Client) -> mcp::Result<()> {
/// let call = client.call("reindex", ()).on_progress(|progress| eprintln!("{}", progress.done()));
/// println!("{}", call.timeout(std::time::Duration::from_secs(600)).await?.text());
/// # Ok(()) }
/// ```
#[must_use = "a request is sent only when it is awaited"]
pub struct Request<T> {
    pub(super) draft: Draft,
    pub(super) read: fn(Value) -> Result<T, Error>,
}

/// The part of a [`Request`] that does not depend on the type of its result.
pub(super) struct Draft {
    client: Client,
    method: Cow<'static, str>,
    pub procedure: Procedure,
    subject: String,
    params: Result<Object, Error>,
    pub listeners: Listeners,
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

impl Request<ToolOutput> {
    /// Gives a job's status as the result, as a host would see it, and leaves the job running.
    /// The ticket is the member `ticket` of the output's `_meta` entry `mcp-runtime/job`.
    pub fn without_following_jobs(mut self) -> Self {
        self.draft.procedure = invoke_and_follow::<false>;
        self
    }
}

/// Keeps an operation in the client's list.
struct Listed<'a>(&'a Parts, u64);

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
        let params = params
            .map_err(|why| Error::local(ErrorKind::InvalidParams, format!("bad arguments: {why}")));
        Self::of(
            client,
            Method::Invoke(kind).name().into(),
            subject,
            params,
            invoke_and_follow::<true>,
        )
    }

    pub fn of(
        client: &Client,
        method: Cow<'static, str>,
        subject: String,
        params: Result<Object, Error>,
        procedure: Procedure,
    ) -> Self {
        Self {
            client: client.clone(),
            method,
            procedure,
            subject,
            params,
            listeners: Listeners::default(),
            idle_timeout: client.0.config.idle_timeout,
            timeout: client.0.config.timeout,
        }
    }

    async fn run(self) -> Result<Value, Error> {
        let (parts, params) = (&*self.client.0, self.params?);
        let requester = &parts.fetcher.requester;
        let tracker = requester.track_operation(self.method, Some(self.subject), self.listeners);
        parts.operations.lock().insert(tracker.id, tracker.clone());
        let _listed = Listed(parts, tracker.id);
        let started = requester.standstill.stopwatch();
        let work = (self.procedure)(&self.client, &tracker, params);
        let outcome = tracker.within(self.idle_timeout, self.timeout, work).await;
        // A callback that hangs must not hold the request beyond its overall `timeout`.
        let time_left = self.timeout.saturating_sub(started.elapsed());
        let _ = tokio::time::timeout(time_left, parts.notifications.settle(&tracker)).await;
        outcome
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
