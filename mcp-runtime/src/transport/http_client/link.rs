//! One POST for each message, and what a legacy session adds to that.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::events::{self, EVENT_STREAM, End, LAST_EVENT_ID, Position, is_event_stream};
use super::refusal::Refusal;
use crate::call::BoxFuture;
use crate::client::{Credentials, Digest, Inbox, Link, LinkError, Outgoing};
use crate::sync::Mutex;
use crate::transport::web;
use crate::wire::header_names::SESSION;
use crate::wire::{self, client_headers};
use crate::{Error, Revision};

const DEFAULT_RETRY: Duration = Duration::from_secs(1);
/// Keeps a server that asks for no pause from making the client spin.
const MIN_RETRY: Duration = Duration::from_millis(20);
/// How many times in a row a response may fail to be resumed.
const RESUME_ATTEMPTS: usize = 3;
/// A server that does not answer the DELETE will let the session expire.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct HttpLink {
    endpoint: Endpoint,
    inbox: Arc<Inbox>,
    /// One that has ended stays until the next handshake, so that every message sent in between
    /// learns of the end.
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    /// A server without state gives none.
    id: Option<HeaderValue>,
    /// Where the standing stream stopped.
    position: Mutex<Position>,
    /// Of the latest message, for the DELETE.
    revision: Mutex<Revision>,
}

impl HttpLink {
    pub fn new(url: &str, inbox: Arc<Inbox>) -> Result<Self, Error> {
        let settings = inbox.settings.transports.get().cloned().unwrap_or_default();
        let endpoint = Endpoint::new(url, &settings)?;
        Ok(Self { endpoint, inbox, session: Mutex::new(None) })
    }

    async fn post(&self, message: Outgoing) -> Result<(), LinkError> {
        let Outgoing { body, id, method, params, revision, credentials, header_params } = message;
        let mut headers =
            client_headers::for_message(revision, &method, &params, &header_params)
                .map_err(|error| Error::protocol(format!("{method} cannot be sent: {error}")))?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));

        let is_opening = method == wire::Method::Initialize.name();
        let mut session = self.session.lock().clone().filter(|_| !is_opening);
        if let Some(session) = &session {
            *session.revision.lock() = revision;
        }
        let response = self
            .send_in(session.as_deref(), Method::POST, headers, &credentials, Some(body))
            .await?;
        if !response.status().is_success() {
            let refusal = Refusal::read(response).await;
            // As an answer to the probe, its error would be taken for that of a legacy server.
            if refusal.may_pass() && method == wire::Method::Discover.name() {
                return Err(refusal.into());
            }
            return self.refused(id, refusal);
        }
        if is_opening {
            session = Some(Arc::new(Session::opened_by(&response, revision)));
            self.session.lock().clone_from(&session);
        }
        match id {
            None => Ok(()),
            Some(id) if is_event_stream(&response) => {
                Err(self.read_stream(id, response, session.as_deref(), revision).await.into())
            }
            Some(id) => Err(self.read_json(id, response).await.into()),
        }
    }

    async fn send_in(
        &self,
        session: Option<&Session>,
        method: Method,
        mut headers: HeaderMap,
        credentials: &Credentials,
        body: Option<Vec<u8>>,
    ) -> Result<Response, LinkError> {
        let id = session.and_then(|session| session.id.as_ref());
        headers.extend(id.map(|id| (SESSION, id.clone())));
        let response = self.endpoint.send(method, headers, credentials, body).await?;
        if id.is_some() && response.status() == StatusCode::NOT_FOUND {
            return Err(LinkError::SessionEnded);
        }
        Ok(response)
    }

    /// A server that refuses a request before reading it cannot know its id, so none is looked for.
    fn refused(&self, id: Option<u64>, refusal: Refusal) -> Result<(), LinkError> {
        let (Some(id), Some(error)) = (id, refusal.protocol_error()) else {
            return Err(refusal.into());
        };
        self.inbox.resolve(id, Err(Error::received(error)));
        Ok(())
    }

    /// Gives the error that holds if the body was not the request's response.
    async fn read_json(&self, id: u64, response: Response) -> Error {
        let status = response.status();
        match web::read_body(response, self.inbox.settings.max_message_size).await {
            Ok(Some(body)) => {
                self.inbox.receive(&body, Some(id));
                Error::protocol(format!("the server answered {status} without a JSON-RPC response"))
            }
            Ok(None) => self.too_large(),
            Err(error) => self.endpoint.failure(error),
        }
    }

    /// Gives the error that holds if the stream did not bring the request's response.
    ///
    /// The request may have run by now, so no failure here is one that has it sent again.
    async fn read_stream(
        &self,
        id: u64,
        mut response: Response,
        session: Option<&Session>,
        revision: Revision,
    ) -> Error {
        let mut position = Position::default();
        loop {
            let error = match self.read_events(response, Some(id), &mut position).await {
                End::Closed => Error::connection("the server ended the stream without a response"),
                End::Cut(error) => self.endpoint.failure(error),
                End::EventTooLarge => self.too_large(),
            };
            if !revision.has_sessions() || position.last_event_id().is_none() {
                return error;
            }
            response = match self.resume(session, revision, &position).await {
                Ok(response) => response,
                Err(cause) => {
                    return Error::connection(format!("{error}; resuming failed: {cause}"));
                }
            };
        }
    }

    async fn resume(
        &self,
        session: Option<&Session>,
        revision: Revision,
        position: &Position,
    ) -> Result<Response, Error> {
        let (mut attempts, mut challenge) = (0, None);
        loop {
            attempts += 1;
            sleep(position.retry.unwrap_or(DEFAULT_RETRY).max(MIN_RETRY)).await;
            let credentials = self.endpoint.credentials(challenge.take()).await?;
            match self.open_stream(session, revision, &credentials, position).await {
                Ok(Some(response)) => return Ok(response),
                Ok(None) => return Err(Error::connection("the server offers no stream")),
                Err(error) if attempts == RESUME_ATTEMPTS => return Err(error.into()),
                Err(LinkError::Challenged { challenge: given, .. }) => challenge = Some(given),
                Err(LinkError::Failed(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// `None` if the server has no stream to give.
    async fn open_stream(
        &self,
        session: Option<&Session>,
        revision: Revision,
        credentials: &Credentials,
        position: &Position,
    ) -> Result<Option<Response>, LinkError> {
        let mut headers = client_headers::for_revision(revision);
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        headers.extend(position.last_event_id().map(|id| (LAST_EVENT_ID, id)));
        let response = self.send_in(session, Method::GET, headers, credentials, None).await?;
        match response.status() {
            status if status.is_success() => Ok(Some(response).filter(is_event_stream)),
            StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_FOUND => Ok(None),
            StatusCode::BAD_REQUEST if position.last_event_id().is_none() => Ok(None),
            _ => Err(Refusal::read(response).await.into()),
        }
    }

    async fn open_standing(
        self: Arc<Self>,
        revision: Revision,
        credentials: Credentials,
    ) -> Result<Option<BoxFuture<()>>, LinkError> {
        let Some(session) = self.session.lock().clone() else { return Ok(None) };
        // It is taken, so that an id which the server refuses is not offered for ever.
        let mut position = std::mem::take(&mut *session.position.lock());
        if let Some(retry) = position.retry {
            sleep(retry).await;
        }
        let opened = self.open_stream(Some(&session), revision, &credentials, &position).await?;
        let Some(response) = opened else { return Ok(None) };
        Ok(Some(Box::pin(async move {
            if let End::EventTooLarge = self.read_events(response, None, &mut position).await {
                tracing::warn!("{}", self.too_large());
            }
            *session.position.lock() = position;
        })))
    }

    async fn read_events(
        &self,
        response: Response,
        id: Option<u64>,
        position: &mut Position,
    ) -> End {
        let deliver = |message: &[u8]| self.inbox.receive(message, id);
        events::read(response, self.inbox.settings.max_message_size, position, deliver).await
    }

    async fn end_session(&self) -> Result<(), LinkError> {
        let session = self.session.lock().take();
        let Some(session) = session.filter(|session| session.id.is_some()) else { return Ok(()) };
        let headers = client_headers::for_revision(*session.revision.lock());
        let credentials = self.endpoint.credentials(None).await?;
        self.send_in(Some(&session), Method::DELETE, headers, &credentials, None).await.map(drop)
    }

    fn too_large(&self) -> Error {
        let limit = self.inbox.settings.max_message_size;
        Error::protocol(format!("a message is larger than {limit} bytes; see `max_message_size`"))
    }
}

impl Session {
    fn opened_by(response: &Response, revision: Revision) -> Self {
        let mut id = response.headers().get(SESSION).cloned();
        id.iter_mut().for_each(|id| id.set_sensitive(true));
        Self { id, position: Mutex::default(), revision: Mutex::new(revision) }
    }
}

impl Link for HttpLink {
    fn send(self: Arc<Self>, message: Outgoing) -> BoxFuture<Result<(), LinkError>> {
        Box::pin(async move { self.post(message).await })
    }

    fn close(self: Arc<Self>) -> BoxFuture<()> {
        Box::pin(async move {
            if let Ok(Err(error)) = timeout(CLOSE_TIMEOUT, self.end_session()).await {
                tracing::debug!("the session was not deleted: {}", Error::from(error));
            }
        })
    }

    fn has_streams(&self) -> bool {
        true
    }

    fn server(&self) -> Option<Digest> {
        Some(self.endpoint.digest())
    }

    fn credentials(
        self: Arc<Self>,
        challenge: Option<String>,
    ) -> BoxFuture<Result<Credentials, Error>> {
        Box::pin(async move { self.endpoint.credentials(challenge).await })
    }

    fn open_standing_stream(
        self: Arc<Self>,
        revision: Revision,
        credentials: Credentials,
    ) -> BoxFuture<Result<Option<BoxFuture<()>>, LinkError>> {
        Box::pin(self.open_standing(revision, credentials))
    }
}
