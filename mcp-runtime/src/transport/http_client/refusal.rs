//! What an HTTP status other than success means.

use http::StatusCode;
use http::header::{LOCATION, WWW_AUTHENTICATE};
use reqwest::Response;
use serde_json::Value;

use super::endpoint::unauthorized;
use crate::client::LinkError;
use crate::transport::web;
use crate::{Error, json};

/// More than any JSON-RPC error needs, and less than many an error page.
const MAX_BODY_SIZE: usize = 256 * 1024;

pub(super) struct Refusal {
    status: StatusCode,
    challenge: String,
    location: Option<String>,
    body: String,
}

impl Refusal {
    pub async fn read(response: Response) -> Self {
        let (status, headers) = (response.status(), response.headers());
        let challenges = headers.get_all(WWW_AUTHENTICATE).into_iter();
        let challenges: Vec<_> = challenges.filter_map(|value| value.to_str().ok()).collect();
        let challenge = challenges.join(", ");
        let location = headers.get(LOCATION).and_then(|to| to.to_str().ok()).map(str::to_owned);
        // The status says enough if the body is cut or too large.
        let body = web::read_body(response, MAX_BODY_SIZE).await.ok().flatten().unwrap_or_default();
        Self { status, challenge, location, body: String::from_utf8_lossy(&body).into_owned() }
    }

    fn is_challenge(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }

    /// Whether the same request may succeed later, so that this says nothing about the revision.
    pub fn may_pass(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// The `error` member of the body, if that is JSON-RPC's and is all there is to the refusal.
    pub fn protocol_error(&self) -> Option<Value> {
        json_rpc_error(&self.body).filter(|_| !self.is_challenge())
    }
}

/// Many web frameworks have an `error` member of their own, so the form is checked.
fn json_rpc_error(body: &str) -> Option<Value> {
    let mut body = json::parse(body).ok().filter(|body| body["jsonrpc"] == "2.0")?;
    body.get_mut("error").map(Value::take).filter(|error| error["code"].is_i64())
}

impl From<Refusal> for LinkError {
    fn from(refusal: Refusal) -> Self {
        let (error, may_pass) = (json_rpc_error(&refusal.body), refusal.may_pass());
        let reason = error.as_ref().and_then(|error| error["message"].as_str());
        let mut message = format!("the server answered {}", refusal.status);
        for detail in [reason.unwrap_or(refusal.body.trim()), &refusal.challenge] {
            if !detail.is_empty() {
                message = format!("{message}: {}", json::excerpt(detail));
            }
        }
        if refusal.is_challenge() {
            Self::Challenged { challenge: refusal.challenge, error: unauthorized(message) }
        } else if let Some(to) = refusal.location.filter(|_| refusal.status.is_redirection()) {
            let to = json::excerpt(&to);
            Self::Failed(Error::connection(format!("{message}; connect to {to} if you trust it")))
        } else if refusal.status.is_client_error() && !may_pass {
            Self::Rejected(Error::connection(message))
        } else {
            Self::Failed(Error::connection(message))
        }
    }
}
