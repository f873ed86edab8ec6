//! Why a request is refused, and how RFC 6750 says that in HTTP.

use http::{HeaderValue, StatusCode};

/// The reasons are fixed texts, so that nothing of a token can come back in an answer.
#[derive(Debug)]
pub(super) enum TokenFault {
    NoToken,
    Malformed(&'static str),
    InvalidToken(&'static str),
    InsufficientScope,
    /// The token may be good, but that cannot be found out now.
    Unavailable,
}

/// The answer to a refused request.
#[derive(Debug)]
pub(crate) struct Denial {
    pub status: StatusCode,
    /// The value of `WWW-Authenticate`.
    pub challenge: Option<HeaderValue>,
    pub message: String,
}

impl Denial {
    pub(super) fn new(refusal: &TokenFault, scopes: &[String], metadata_url: &str) -> Self {
        let scope = scopes.join(" ");
        let (status, error, message) = match *refusal {
            TokenFault::NoToken => {
                (StatusCode::UNAUTHORIZED, None, "this server needs a bearer token".into())
            }
            TokenFault::Malformed(reason) => {
                (StatusCode::BAD_REQUEST, Some("invalid_request"), reason.into())
            }
            TokenFault::InvalidToken(reason) => {
                (StatusCode::UNAUTHORIZED, Some("invalid_token"), reason.into())
            }
            TokenFault::InsufficientScope => (
                StatusCode::FORBIDDEN,
                Some("insufficient_scope"),
                format!("this request needs a token with the scopes: {scope}"),
            ),
            // A challenge would send the user to sign in again, which cannot help.
            TokenFault::Unavailable => {
                let message = "the token cannot be checked at the moment; try again later".into();
                return Self { status: StatusCode::SERVICE_UNAVAILABLE, challenge: None, message };
            }
        };
        // Some clients take the first `scope=` or `error=` that they find, so free text goes last.
        let parameters = [
            ("error", error),
            ("scope", Some(scope.as_str()).filter(|scope| !scope.is_empty())),
            ("resource_metadata", Some(metadata_url)),
            ("error_description", error.and(Some(message.as_str()))),
        ];
        let parameters: Vec<_> = parameters
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}=\"{}\"", quotable(value?))))
            .collect();
        let challenge = HeaderValue::try_from(format!("Bearer {}", parameters.join(", "))).ok();
        Self { status, challenge, message }
    }
}

/// Whether a bearer challenge may hold this character. It has no escapes.
pub(super) fn fits_in_quotes(character: char) -> bool {
    matches!(character, ' '..='~') && !matches!(character, '"' | '\\')
}

fn quotable(text: &str) -> String {
    text.replace(|character| !fits_in_quotes(character), "?")
}
