//! Response bodies: one piece of JSON, or an outbox as a stream of events.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use super::Response;
use super::sessions::Lease;
use crate::RequestId;
use crate::call::Outbox;

pub(super) const JSON: &str = "application/json";
pub(super) const EVENTS: &str = "text/event-stream";

/// The body of a response from [`HttpService`](crate::HttpService).
pub struct HttpBody(Kind);

enum Kind {
    Whole(Option<Bytes>),
    Events(Box<Events>),
}

/// The reading end of an outbox. Dropping it is how a closed response shows.
pub(super) struct ResponseStream {
    pub outbox: Arc<Outbox>,
    pub lease: Lease,
    /// The request that a closed response cancels. Legacy requests run on.
    pub cancels: Option<RequestId>,
}

impl Drop for ResponseStream {
    fn drop(&mut self) {
        let connection = self.lease.connection();
        let running = self
            .cancels
            .take()
            .and_then(|id| connection.running.env.find(connection.session.id, id));
        running.iter().for_each(|exchange| exchange.cancel());
        self.outbox.abandon();
    }
}

struct Events {
    stream: ResponseStream,
    batch: Vec<u8>,
    interval: Duration,
    silence: Pin<Box<Sleep>>,
}

impl HttpBody {
    pub(super) fn empty(status: StatusCode) -> Response {
        let mut response = Response::new(Self(Kind::Whole(None)));
        *response.status_mut() = status;
        response
    }

    pub(super) fn json(status: StatusCode, json: Vec<u8>) -> Response {
        let mut response = Self::empty(status).map(|_| Self(Kind::Whole(Some(json.into()))));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        response
    }

    /// If nothing is queued yet it begins with a comment, since proxies hold back bare headers.
    pub(super) fn events(stream: ResponseStream, interval: Duration) -> Response {
        let events = Events {
            stream,
            batch: Vec::new(),
            interval,
            silence: Box::pin(sleep(Duration::ZERO)),
        };
        let mut response = Response::new(Self(Kind::Events(Box::new(events))));
        response.headers_mut().extend([
            (header::CONTENT_TYPE, HeaderValue::from_static(EVENTS)),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
            (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
        ]);
        response
    }
}

impl Events {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let outbox = &self.stream.outbox;
        // Being asked for more is the only sign that the last batch has been taken.
        outbox.written(&mut self.batch);
        let piece = match outbox.poll_filled(cx) {
            Poll::Ready(false) => return Poll::Ready(None),
            Poll::Ready(true) => {
                outbox.take(&mut self.batch);
                frame(&self.batch)
            }
            Poll::Pending => {
                ready!(self.silence.as_mut().poll(cx));
                Bytes::from_static(b": keep-alive\n\n")
            }
        };
        self.silence.as_mut().reset(Instant::now() + self.interval);
        Poll::Ready(Some(piece))
    }
}

fn frame(lines: &[u8]) -> Bytes {
    let (mut events, mut start) = (Vec::with_capacity(lines.len() + 64), 0);
    for end in memchr::memchr_iter(b'\n', lines) {
        events.extend_from_slice(b"data: ");
        events.extend_from_slice(&lines[start..=end]);
        events.push(b'\n');
        start = end + 1;
    }
    events.into()
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = match &mut self.get_mut().0 {
            Kind::Whole(bytes) => bytes.take(),
            Kind::Events(events) => ready!(events.poll_next(cx)),
        };
        Poll::Ready(piece.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Kind::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64))
            }
            Kind::Events(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpBody").finish_non_exhaustive()
    }
}
