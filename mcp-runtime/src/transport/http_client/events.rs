//! Reads an event stream, and remembers where and when to resume it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use reqwest::Response;
use sse_core::{SseDecoder, SseEvent};

use crate::error::Error;

pub(super) const EVENT_STREAM: &str = "text/event-stream";
/// The type of an event that holds a JSON-RPC message.
pub(super) const MESSAGE: &str = "message";
pub(super) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// Where a stream stopped.
#[derive(Clone, Default)]
pub(super) struct Position {
    last_id: Option<Arc<str>>,
    /// How long the server wants to be left alone before the next connection.
    pub retry: Option<Duration>,
}

impl Position {
    /// `None` if the stream cannot be resumed.
    pub fn last_event_id(&self) -> Option<HeaderValue> {
        self.last_id.as_deref().filter(|id| !id.is_empty())?.try_into().ok()
    }
}

/// Why a stream is no longer read.
pub(super) enum End {
    Closed,
    Cut(reqwest::Error),
    EventTooLarge,
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|text| text.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(EVENT_STREAM))
}

pub(super) fn too_large(limit: usize) -> Error {
    Error::protocol(format!("a message is larger than {limit} bytes; see `max_message_size`"))
}

/// Gives the type and the data of each event of at most `limit` bytes to `deliver`.
pub(super) async fn read(
    mut response: Response,
    limit: usize,
    position: &mut Position,
    deliver: impl Fn(&str, &str),
) -> End {
    let mut decoder = SseDecoder::with_limit(NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN));
    decoder.reconnect_with_id(position.last_id.clone());
    loop {
        let mut chunk = match response.chunk().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return End::Closed,
            Err(error) => return End::Cut(error),
        };
        while let Some(event) = decoder.next(&mut chunk) {
            match event {
                // An event without data only gives the client an id to resume from.
                Ok(SseEvent::Message(event)) => {
                    if !event.data.is_empty() {
                        deliver(&event.event, &event.data);
                    }
                }
                Ok(SseEvent::Retry(millis)) => {
                    position.retry = Some(Duration::from_millis(millis.into()));
                }
                Err(_) => {
                    // Resuming would only replay the same event.
                    position.last_id = None;
                    return End::EventTooLarge;
                }
            }
        }
        position.last_id = decoder.last_event_id().cloned();
    }
}
