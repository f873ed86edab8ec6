//! What an HTTP status other than success means.

use http::StatusCode;
use http::header::{LOCATION, WWW_AUTHENTICATE};
use reqwest::Response;
use serde_json::Value;

use super::settings::Challenge;
use crate::client::transport::TransportError;
use crate::error::{Error, ErrorKind};
use crate::json;
use crate::transport::web;

/// More than any JSON-RPC error needs, and less than many an error page.
const MAX_BODY_SIZE: usize = 256 * 1024;

/// Kept with a response, so that an error which quotes the response does not quote the token.
#[derive(Clone)]
pub(super) struct SentToken(pub String);

pub(super) struct ErrorResponse {
    status: StatusCode,
    challenge: Option<Challenge>,
    location: Option<String>,
    body: String,
}

impl ErrorResponse {
    pub async fn read(response: Response) -> Self {
        let (status, headers) = (response.status(), response.headers());
        let token = response.extensions().get::<SentToken>().cloned();
        let masked = |text: &str| {
            token.as_ref().map_or_else(|| text.into(), |token| text.replace(&token.0, "[token]"))
        };
        let challenge = challenge_of(&response)
            .map(|challenge| Challenge { header: masked(&challenge.header), ..challenge });
        let location = headers.get(LOCATION).and_then(|to| to.to_str().ok()).map(str::to_owned);
        // The status says enough if the body is cut or too large.
        let body = web::read_body(response, MAX_BODY_SIZE).await.ok().flatten().unwrap_or_default();
        Self { status, challenge, location, body: masked(&String::from_utf8_lossy(&body)) }
    }

    /// Whether the server only says that it is busy, which tells nothing of its revision. Other
    /// failures may be how a legacy server, or a proxy before it, meets a method that it does not know.
    pub fn is_busy(&self) -> bool {
        matches!(
            self.status,
            StatusCode::REQUEST_TIMEOUT
                | StatusCode::TOO_MANY_REQUESTS
                | StatusCode::SERVICE_UNAVAILABLE
        )
    }

    /// What it means as the answer to `server/discover`, if the body has no error of the protocol's.
    pub fn into_failed_probe(self) -> TransportError {
        let may_be_legacy = self.status.is_server_error() && !self.is_busy();
        match self.into() {
            TransportError::Failed(error) if may_be_legacy => TransportError::Rejected(error),
            other => other,
        }
    }

    /// The `error` member of the body, if that is JSON-RPC's and is all there is to the answer.
    pub fn protocol_error(&self) -> Option<Value> {
        json_rpc_error(&self.body).filter(|_| self.challenge.is_none())
    }
}

/// That of a 401 or 403.
pub(super) fn challenge_of(response: &Response) -> Option<Challenge> {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN).then(|| {
        let challenges = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let header =
            challenges.filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(", ");
        Challenge { header, is_forbidden: response.status() == StatusCode::FORBIDDEN }
    })
}

pub(super) fn unauthorized(message: impl std::fmt::Display) -> Error {
    Error::local(ErrorKind::Unauthorized, message)
}

/// Many web frameworks have an `error` member of their own, so the form is checked.
fn json_rpc_error(body: &str) -> Option<Value> {
    let mut body = json::parse(body).ok().filter(|body| body["jsonrpc"] == "2.0")?;
    body.get_mut("error").map(Value::take).filter(|error| error["code"].is_i64())
}

impl From<ErrorResponse> for TransportError {
    fn from(response: ErrorResponse) -> Self {
        let (error, is_busy) = (json_rpc_error(&response.body), response.is_busy());
        let reason = error.as_ref().and_then(|error| error["message"].as_str());
        let mut message = format!("the server answered {}", response.status);
        for detail in [
            reason.unwrap_or(response.body.trim()),
            response.challenge.as_ref().map_or("", |challenge| &challenge.header),
        ] {
            if !detail.is_empty() {
                message = format!("{message}: {}", json::excerpt(detail));
            }
        }
        if response.challenge.is_some() {
            Self::Unauthorized(unauthorized(message))
        } else if let Some(to) = response.location.filter(|_| response.status.is_redirection()) {
            let to = json::excerpt(&to);
            Self::Failed(Error::connection(format!("{message}; connect to {to} if you trust it")))
        } else if response.status.is_client_error() && !is_busy {
            Self::Rejected(Error::connection(message))
        } else {
            Self::Failed(Error::connection(message))
        }
    }
}
