//! A POST: its message goes to the dispatcher, and what comes of it becomes the response.

use std::future::poll_fn;
use std::pin::pin;

use bytes::{Buf, BufMut};
use http::{HeaderMap, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::body::{EVENTS, JSON, ResponseStream};
use super::endpoint::Endpoint;
use super::gate::accepts;
use super::refusal::Refusal;
use super::sessions::Lease;
use super::{BoxError, HttpBody, Response};
use crate::call::{Origin, Outbox, Responder};
use crate::jsonrpc::{self, Message};
use crate::server::{Connection, Execution};
use crate::transport::lines::too_long;
use crate::wire::Method;
use crate::wire::headers::{self, SESSION, Service};

/// A message that the dispatcher has taken.
struct Posted {
    stream: ResponseStream,
    service: Service,
    /// Absent for a batch, a notification or a response.
    id: Option<crate::RequestId>,
    /// The callbacks of a notification. They run before the 202, so a client's order is kept.
    callbacks: Option<tokio::task::JoinHandle<()>>,
}

impl Endpoint {
    pub async fn read_body(
        &self,
        headers: &HeaderMap,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<Vec<u8>, Refusal> {
        let media_type = headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok()?.split(';').next());
        // A page can post any other type, or none, without a preflight.
        if media_type.is_none_or(|media_type| !media_type.trim().eq_ignore_ascii_case(JSON)) {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "`Content-Type` must be application/json",
            ));
        }
        let (limit, patience) =
            (self.running.config.limits.message_size, self.settings.body_timeout);
        let too_large = || Refusal::of(StatusCode::PAYLOAD_TOO_LARGE, too_long(limit));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        // Each chunk is copied at once. Kept apart, tiny ones would take many times the limit.
        let reading = async {
            let (mut body, mut whole) = (pin!(body), Vec::new());
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| {
                    let message = format!("the body broke off: {}", error.into());
                    Refusal::new(StatusCode::BAD_REQUEST, message)
                })?;
                match frame.into_data() {
                    Ok(chunk) if chunk.remaining() > limit - whole.len() => return Err(too_large()),
                    Ok(chunk) => whole.put(chunk),
                    Err(_trailers) => {}
                }
            }
            Ok(whole)
        };
        timeout(patience, reading).await.unwrap_or_else(|_| {
            let message =
                format!("the body did not arrive within the `body_timeout` of {patience:?}");
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message))
        })
    }

    pub async fn post(
        &self,
        headers: &HeaderMap,
        origin: &Origin,
        body: Vec<u8>,
    ) -> Result<Response, Refusal> {
        let (takes_json, takes_events) = (accepts(headers, JSON), accepts(headers, EVENTS));
        if !takes_json && !takes_events {
            return Err(Refusal::new(
                StatusCode::NOT_ACCEPTABLE,
                format!("`Accept` must take {JSON} or {EVENTS}"),
            ));
        }
        let Posted { stream, service, id, callbacks } =
            self.dispatch(headers, origin, &body, takes_events)?;
        drop(body);
        if let Some(callbacks) = callbacks {
            let _ = callbacks.await;
        }
        let session_id = match service {
            Service::Opening
                if self.settings.stores_sessions
                    && stream.lease.connection().revision().is_some() =>
            {
                let stored = self.sessions.insert(&stream.lease);
                Some(stored.map_err(|refusal| refusal.answering(id.clone()))?)
            }
            _ => None,
        };

        // The status depends on how the handler begins, so the headers wait for its first output.
        let interval = self.settings.keep_alive_interval;
        let first_output = poll_fn(|cx| stream.outbox.poll_filled(cx));
        let has_output = if takes_events {
            timeout(interval, first_output).await.ok()
        } else {
            Some(first_output.await)
        };
        // The scopes of a task are known only once its record has been read.
        #[cfg(feature = "auth")]
        if let Some((auth, lacks)) =
            self.settings.auth.as_ref().zip(origin.0.as_ref().and_then(|r| r.lacks.get()))
            && id.is_some()
        {
            return Err(Refusal::from(auth.insufficient_scope(lacks)).answering(id));
        }
        let status = stream.outbox.lone_response().map(|(code, was_rejected)| {
            code.map_or(StatusCode::OK, |code| headers::status_of(code, service, !was_rejected))
        });
        let mut response = match status {
            Some(status) if takes_json || status != StatusCode::OK => {
                let mut json = Vec::new();
                stream.outbox.take(&mut json);
                json.pop();
                HttpBody::json(status, json)
            }
            // A request that was cancelled gets a stream that ends without a response.
            None if has_output == Some(false) && (id.is_none() || !takes_events) => {
                HttpBody::empty(StatusCode::ACCEPTED)
            }
            _ => HttpBody::events(stream, interval),
        };
        response.headers_mut().extend(session_id.map(|id| (SESSION, id)));
        Ok(response)
    }

    fn dispatch(
        &self,
        headers: &HeaderMap,
        origin: &Origin,
        body: &[u8],
        can_stream: bool,
    ) -> Result<Posted, Refusal> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let body = &*crate::json::mend_surrogates(body);
        let message = match crate::footprint::check(body, self.running.config.limits.message_size) {
            Ok(()) => jsonrpc::split_batch(body).is_none().then(|| Message::parse(body)),
            Err(error) => Some(Message::refused(body, error)),
        };
        let id = match &message {
            Some(Message::Request(request)) => Some(request.id.clone()),
            _ => None,
        };
        let service = match &message {
            Some(Message::Malformed { id, error }) => {
                return Err(
                    Refusal::of(StatusCode::BAD_REQUEST, error.clone()).answering(id.clone())
                );
            }
            Some(message) => headers::service_of(headers, message),
            None => headers::service_by_headers(headers),
        };
        let service = service.map_err(|error| {
            let status =
                headers::status_of(error.code().unwrap_or_default(), Service::Alone, false);
            Refusal::of(status, error).answering(id.clone())
        })?;
        self.check_servable(message.as_ref(), service, can_stream)
            .map_err(|refusal| refusal.answering(id.clone()))?;
        let lease = self
            .connection_for(service, headers, origin.principal())
            .map_err(|refusal| refusal.answering(id.clone()))?;

        let outbox = Outbox::single_use(self.running.config.limits.queued_output, can_stream);
        let mut responder = Responder::new(outbox.clone());
        responder.origin = origin.clone();
        let (mut executions, mut callbacks) = (Vec::new(), None);
        match message {
            None => lease.connection().receive(body, responder, &mut executions),
            Some(message) => {
                let execution = lease.connection().receive_one(message, body.len(), responder);
                if id.is_some() {
                    executions.extend(execution)
                } else {
                    callbacks = execution.map(tokio::spawn)
                }
            }
        }
        for execution in executions {
            self.running.spawn(if service == Service::Alone {
                execution
            } else {
                holding(lease.clone(), execution)
            });
        }
        let cancels = id.clone().filter(|_| service == Service::Alone);
        Ok(Posted { stream: ResponseStream { outbox, lease, cancels }, service, id, callbacks })
    }

    fn connection_for(
        &self,
        service: Service,
        headers: &HeaderMap,
        principal: &str,
    ) -> Result<Lease, Refusal> {
        if service == Service::InSession && self.needs_session(headers) {
            return self.sessions.find(headers, principal);
        }
        let is_alone = service == Service::Alone || !self.settings.stores_sessions;
        let connection = Connection::over_http(self.running.clone(), is_alone);
        if service == Service::InSession {
            *connection.session.handshake.write() = Some(headers::assumed_handshake(headers));
        }
        Ok(Lease::new(connection, principal))
    }

    /// Refuses what the dispatcher would take, though it could come to nothing.
    fn check_servable(
        &self,
        message: Option<&Message<'_>>,
        service: Service,
        can_stream: bool,
    ) -> Result<(), Refusal> {
        match (message, service) {
            (Some(Message::Request(request)), Service::Alone)
                if !can_stream && Method::named(&request.method) == Some(Method::Listen) =>
            {
                Err(Refusal::needs_stream())
            }
            (Some(Message::Request(_)), _) => self.check_open(),
            (Some(Message::Response { .. }), Service::Alone) => Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "only a legacy client sends responses, with its `Mcp-Session-Id`",
            )),
            _ => Ok(()),
        }
    }
}

/// Keeps a session from expiring under a call whose response was closed.
fn holding(lease: Lease, execution: Execution) -> Execution {
    Box::pin(async move {
        execution.await;
        drop(lease);
    })
}
