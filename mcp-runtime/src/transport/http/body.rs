//! Response bodies: one piece of JSON, or an outbox as a stream of events.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use crate::call::{Outbox, WireTrace};

pub(super) type Response = http::Response<HttpBody>;
pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) const JSON: &str = "application/json";
pub(super) const EVENTS: &str = "text/event-stream";

/// The body of a response from [`HttpService`](crate::HttpService).
pub struct HttpBody(Kind);

enum Kind {
    Whole(Option<Bytes>),
    Events(Box<Events>),
}

/// The reading end of an outbox of events. Dropping it is how a closed response shows.
pub(super) trait ResponseStream: Send + Sync {
    fn outbox(&self) -> &Outbox;

    fn piece(&self, events: Vec<u8>) -> Bytes {
        events.into()
    }
}

struct Events {
    stream: Box<dyn ResponseStream>,
    interval: Duration,
    silence: Pin<Box<Sleep>>,
    trace: Option<WireTrace>,
}

impl HttpBody {
    pub(super) fn empty(status: StatusCode) -> Response {
        let mut response = Response::new(Self(Kind::Whole(None)));
        *response.status_mut() = status;
        response
    }

    pub(super) fn json(status: StatusCode, json: impl Into<Bytes>) -> Response {
        let mut response = Self::empty(status).map(|_| Self(Kind::Whole(Some(json.into()))));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        response
    }

    /// If nothing is queued yet it begins with a comment, since proxies hold back bare headers.
    pub(super) fn events(stream: impl ResponseStream + 'static, interval: Duration) -> Response {
        let silence = Box::pin(sleep(Duration::ZERO));
        let events = Events { stream: Box::new(stream), interval, silence, trace: None };
        let mut response = Response::new(Self(Kind::Events(Box::new(events))));
        response.headers_mut().extend([
            (header::CONTENT_TYPE, HeaderValue::from_static(EVENTS)),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
            (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
        ]);
        response
    }

    pub(super) fn show_to(&mut self, trace: WireTrace) {
        match &mut self.0 {
            Kind::Whole(json) => trace.sent(json.as_deref().unwrap_or_default()),
            Kind::Events(events) => events.trace = Some(trace),
        }
    }
}

impl Events {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let (outbox, mut batch) = (self.stream.outbox(), Vec::new());
        // Being asked for more is the only sign that the last batch has been taken.
        outbox.written(&mut batch);
        let piece = match outbox.poll_filled(cx) {
            Poll::Ready(false) => return Poll::Ready(None),
            Poll::Ready(true) => {
                outbox.take(&mut batch);
                self.trace.iter().for_each(|trace| trace.sent(&batch));
                self.stream.piece(batch)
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
