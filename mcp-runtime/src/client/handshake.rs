//! Opening a connection: finding the server's revision, and a legacy server's handshake.

use std::sync::Arc;

use serde_json::Value;

use super::requester::Requester;
use super::transport::TransportError;
use crate::error::{Error, ErrorKind};
use crate::json::Object;
use crate::model::{Level, Revision};
use crate::wire::client::{ServerDescription, initialize_params, level_params};
use crate::wire::{Method, notifications};

/// Settles the revision, and learns what the server says of itself.
pub(super) async fn open(requester: &Arc<Requester>) -> Result<(), Error> {
    match requester.config.revision {
        Some(revision) if revision.has_sessions() => initialize(requester, revision).await,
        Some(_) if discover(requester).await? => Ok(()),
        Some(_) => Err(Error::local(
            ErrorKind::Unsupported,
            format!("the server does not speak {}", Revision::NEWEST),
        )),
        None => find_revision(requester).await,
    }
}

async fn find_revision(requester: &Arc<Requester>) -> Result<(), Error> {
    // Where every request gets some answer, silence is no sign of a legacy server.
    let is_modern = if requester.transport.capabilities().always_answers {
        Some(discover(requester).await?)
    } else {
        match requester
            .standstill
            .timeout(requester.config.probe_timeout, discover(requester))
            .await
        {
            Some(Err(error)) if error.kind() == ErrorKind::TimedOut => None,
            outcome => outcome.transpose()?,
        }
    };
    if is_modern == Some(true) {
        return Ok(());
    }
    match initialize(requester, Revision::NEWEST_LEGACY).await {
        // A modern server that was only slow to start refuses the handshake.
        Err(error) if is_modern.is_none() && error.code().is_some() => {
            discover(requester).await?.then_some(()).ok_or(error)
        }
        outcome => outcome,
    }
}

/// Probes with `server/discover`. Returns whether the server is a modern one.
pub(super) async fn discover(requester: &Arc<Requester>) -> Result<bool, Error> {
    requester.server.description.write().revision = Revision::NEWEST;
    let mut outcome = opening_request(requester, Method::Discover, Object::new()).await;
    if matches!(&outcome, Err(TransportError::Failed(error)) if ServerDescription::invites_retry(error))
    {
        outcome = opening_request(requester, Method::Discover, Object::new()).await;
    }
    let description = match outcome {
        Err(TransportError::Rejected(_) | TransportError::SessionEnded) => None,
        Err(TransportError::Failed(error))
            if error.kind() == ErrorKind::Protocol && error.code().is_none() =>
        {
            None
        }
        // A failure that is no answer of the server's says nothing about its era.
        Err(TransportError::Failed(error) | TransportError::Unauthorized(error))
            if error.code().is_none() =>
        {
            return Err(error);
        }
        outcome => ServerDescription::from_probe(outcome.map_err(Error::from))?,
    };
    let Some(description) = description else { return Ok(false) };
    *requester.server.description.write() = description;
    Ok(true)
}

/// Opens a legacy session.
pub(super) async fn initialize(
    requester: &Arc<Requester>,
    revision: Revision,
) -> Result<(), Error> {
    let config = &requester.config;
    requester.server.description.write().revision = revision;
    let params = initialize_params(revision, &config.info, &config.capabilities);
    let result = opening_request(requester, Method::Initialize, params).await?;
    let description = ServerDescription::from_initialize(&result)?;
    let has_logging = description.has_logging();
    *requester.server.relayed_level.lock() = None;
    *requester.server.description.write() = description;
    let initialized =
        async { Ok(requester.sender.notify(notifications::INITIALIZED, &Object::new()).await?) };
    let tracker = requester.track(Method::Initialize);
    tracker.within(config.idle_timeout, config.timeout, initialized).await?;
    // A server that refuses this still serves calls, at a level of its own choice.
    if has_logging && (config.on_log.is_some() || config.log_level != Level::Info) {
        let _ = opening_request(requester, Method::SetLevel, level_params(config.log_level)).await;
    }
    Ok(())
}

/// A request that is part of opening a session, and so does not wait for one to be open.
pub(super) async fn opening_request(
    requester: &Arc<Requester>,
    method: Method,
    mut params: Object,
) -> Result<Value, TransportError> {
    let (tracker, config) = (requester.track(method), &requester.config);
    let round_trip = async { Ok(requester.round_trip(&tracker, &mut params, &mut None).await) };
    tracker.within(config.idle_timeout, config.timeout, round_trip).await?
}
