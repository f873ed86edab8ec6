//! Puts a server's input requests (forms, sampling, roots) to the program's callbacks.

use std::sync::Arc;

use serde_json::Value;

use super::config::{Answerer, ClientConfig};
use super::tracker::{IdlePause, RequestTracker};
use crate::error::{Error, ErrorKind, describe};
use crate::json::{self, Object};
use crate::model::Revision;
use crate::wire::client::{InputRequest, InputRequests};

/// Answers one after another, and gives the `inputResponses`.
pub(super) async fn answer_all(
    config: &ClientConfig,
    revision: Revision,
    tracker: &Arc<RequestTracker>,
    requests: InputRequests,
) -> Result<Object, Error> {
    let (_pause, mut responses) = (IdlePause::new(tracker.clone()), Object::new());
    for (key, request) in requests {
        if tracker.state.lock().is_dropped {
            return Err(Error::cancelled());
        }
        let answerer = answerer(config, Some(tracker), &request.method).ok_or_else(|| {
            let method = json::excerpt(&request.method);
            let message =
                format!("the server asks for {method:?}, which this client has no callback for");
            Error::local(ErrorKind::Unsupported, message)
        })?;
        responses.insert(key, answer(answerer, revision, request).await?);
    }
    Ok(responses)
}

/// The callback of the call that is asked, or else the client's.
pub(super) fn answerer(
    config: &ClientConfig,
    call: Option<&RequestTracker>,
    method: &str,
) -> Option<Answerer> {
    let own =
        call.and_then(|call| call.listeners.answerers.iter().rfind(|(name, _)| *name == method));
    own.map(|(_, answerer)| answerer).or_else(|| config.answerers.get(method)).cloned()
}

pub(super) async fn answer(
    answerer: Answerer,
    revision: Revision,
    InputRequest { method, params }: InputRequest,
) -> Result<Value, Error> {
    // In a task of its own, a panic fails only this input request.
    let mut task = tokio::task::JoinSet::new();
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
