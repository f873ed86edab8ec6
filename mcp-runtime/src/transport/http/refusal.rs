//! Responses to requests that go no further.

use std::fmt::Display;

use http::{HeaderName, HeaderValue, StatusCode};

use super::body::{EVENTS, HttpBody, Response};
use crate::error::{Error, code};
use crate::jsonrpc::RequestId;
use crate::wire;

pub(super) struct Refusal {
    status: StatusCode,
    error: Error,
    id: Option<RequestId>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let code = if status.is_server_error() { code::INTERNAL } else { code::INVALID_REQUEST };
        Self::of(status, Error::coded(code, message))
    }

    pub fn of(status: StatusCode, error: Error) -> Self {
        Self { status, error, id: None, header: None }
    }

    pub fn needs_stream() -> Self {
        Self::new(StatusCode::NOT_ACCEPTABLE, format!("`Accept` must take {EVENTS}"))
    }

    pub fn answering(self, id: Option<RequestId>) -> Self {
        Self { id, ..self }
    }

    pub fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub fn into_response(self) -> Response {
        let mut body = Vec::new();
        wire::write_error(&mut body, None, self.id.as_ref(), &self.error);
        let mut response = HttpBody::json(self.status, body);
        response.headers_mut().extend(self.header.map(|header| *header));
        response
    }
}
