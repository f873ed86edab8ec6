//! Takes a call from its params to its result.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::fetch::Fetcher;
use super::handle::Client;
use super::tracker::RequestTracker;
use super::transport::BorrowedFuture;
use super::{job_following, legacy_tasks, lists};
use crate::call::BoxFuture;
use crate::error::{Error, code};
use crate::json::Object;
use crate::model::Kind;
use crate::wire::client::{legacy_task, set_input};
use crate::wire::job::WAIT;
use crate::wire::{Change, Method};

/// How long a dropped call keeps its response stream, in case the id of a task is on its way.
const LINGERING_TIME: Duration = Duration::from_millis(250);

/// Takes a request from its params to its result. It may send any number of requests under the one
/// tracker, and the program sees a single operation with one set of callbacks and time limits.
pub(super) type Procedure =
    for<'a> fn(&'a Client, &'a Arc<RequestTracker>, Object) -> Resolving<'a>;
pub(super) type Resolving<'a> = BorrowedFuture<'a, Result<Value, Error>>;

/// Sends the request, and only answers its questions.
pub(super) fn request<'a>(
    client: &'a Client,
    tracker: &'a Arc<RequestTracker>,
    mut params: Object,
) -> Resolving<'a> {
    Box::pin(async move { client.0.fetcher.fetch(tracker, &mut params, None).await })
}

/// Invokes, and if the server's answer only says that the work goes on, follows that to its end.
pub(super) fn invoke_and_follow<'a, const FOLLOWS_JOBS: bool>(
    client: &'a Client,
    tracker: &'a Arc<RequestTracker>,
    params: Object,
) -> Resolving<'a> {
    Box::pin(async move {
        let meta = params.get("_meta").cloned();
        let mut result = invoke(client, tracker, params).await?;
        if FOLLOWS_JOBS {
            result = job_following::follow_if_job(client, tracker, result, meta).await?;
        }
        #[cfg(feature = "tasks")]
        let result = super::task_polling::follow_if_task(client, tracker, result).await?;
        Ok(result)
    })
}

/// Calls a tool, gets a prompt or reads a resource, as far as the server's first complete answer.
pub(super) fn invoke<'a>(
    client: &'a Client,
    tracker: &'a Arc<RequestTracker>,
    mut params: Object,
) -> Resolving<'a> {
    let fetcher = &client.0.fetcher;
    let may_start_task = tracker.method == Method::Invoke(Kind::Tool)
        && tracker.subject.as_deref() != Some(WAIT)
        && client.0.server.description.read().may_start_tasks();
    if !may_start_task {
        return Box::pin(async move { first_answer(fetcher, tracker, &mut params).await });
    }
    Box::pin(async move {
        let is_task = legacy_tasks::is_required(fetcher, tracker).await;
        if is_task {
            legacy_task::ask_for_task(&mut params);
        }
        let (owned_fetcher, owned_tracker) = (fetcher.clone(), tracker.clone());
        let call = Box::pin(async move {
            let result = first_answer(&owned_fetcher, &owned_tracker, &mut params).await?;
            Ok((result, legacy_task::progress_token(&params)))
        });
        match (Lingering { client, tracker, call: Some(call) }).finish().await? {
            (created, token) if is_task => {
                legacy_tasks::follow(client, tracker, created, token).await
            }
            (result, _) => Ok(result),
        }
    })
}

async fn first_answer(
    fetcher: &Fetcher,
    tracker: &Arc<RequestTracker>,
    params: &mut Object,
) -> Result<Value, Error> {
    let uri = tracker.subject.as_ref().filter(|_| tracker.method == Method::Invoke(Kind::Resource));
    match fetcher.fetch(tracker, params, uri.cloned().map(Change::Resource)).await {
        // The server has not run the call, and its list says which headers it wants.
        // Elsewhere than on modern HTTP, that code may mean anything.
        Err(error)
            if error.code() == Some(code::HEADER_MISMATCH)
                && tracker.method == Method::Invoke(Kind::Tool)
                && fetcher.requester.sends_header_params() =>
        {
            fetcher.requester.server.invalidate(Some(&Change::List(Kind::Tool)));
            lists::read_tools(fetcher).await?;
            if tracker.listeners.relay.is_none() {
                set_input(params, None, None);
            }
            fetcher.fetch(tracker, params, None).await
        }
        outcome => outcome,
    }
}

/// The first answer to a call, and its progress token.
type Answered = Result<(Value, Option<u64>), Error>;

/// A call that may be answered with a task. On HTTP, to drop it at once would lose the task's id.
struct Lingering<'a> {
    client: &'a Client,
    tracker: &'a RequestTracker,
    call: Option<BoxFuture<Answered>>,
}

impl Lingering<'_> {
    async fn finish(mut self) -> Answered {
        let outcome = self.call.as_mut().ok_or_else(Error::cancelled)?.await;
        self.call = None;
        outcome
    }
}

impl Drop for Lingering<'_> {
    fn drop(&mut self) {
        let (Some(call), requester) = (self.call.take(), &self.client.0.fetcher.requester) else {
            return;
        };
        if !requester.transport.capabilities().has_response_streams || self.tracker.is_under_way() {
            return;
        }
        self.tracker.state.lock().is_dropped = true;
        let (client, delay) = (self.client.clone(), requester.sender.delay_close());
        requester.runtime.spawn(async move {
            if let Ok(Ok((result, _))) = tokio::time::timeout(LINGERING_TIME, call).await {
                client.0.fetcher.requester.cancel_work_of(&result).await;
            }
            drop(delay);
        });
    }
}
