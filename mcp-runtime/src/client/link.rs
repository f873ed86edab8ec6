//! What a client needs from a transport.

use std::sync::Arc;

use crate::call::BoxFuture;
use crate::json::Object;
use crate::schema::HeaderParam;
use crate::{Error, Revision};

/// Carries messages to one server. What comes back goes to the client's [`Inbox`](super::Inbox).
pub(crate) trait Link: Send + Sync {
    /// Sends a message.
    ///
    /// Where each request has a response stream of its own, the future also reads that stream, and
    /// dropping it closes the stream. It is dropped once the response has reached the inbox, so it
    /// must fail if the stream ends without one.
    fn send(self: Arc<Self>, message: Outgoing) -> BoxFuture<Result<(), LinkError>>;

    /// Ends the connection in an orderly way.
    fn close(self: Arc<Self>) -> BoxFuture<()>;

    /// Whether each request has a response stream of its own, as on HTTP.
    fn has_streams(&self) -> bool {
        false
    }

    /// The same for every link to one server, if its cached results can be shared.
    fn server(&self) -> Option<Digest> {
        None
    }

    /// What to authorize the next message with. `challenge` is why the last one was refused.
    fn credentials(
        self: Arc<Self>,
        _challenge: Option<String>,
    ) -> BoxFuture<Result<Credentials, Error>> {
        Box::pin(async { Ok(Credentials::default()) })
    }

    /// Opens a legacy session's standing stream, if there is one, and gives what reads it to its end.
    fn open_standing_stream(
        self: Arc<Self>,
        _: Revision,
        _: Credentials,
    ) -> BoxFuture<Result<Option<BoxFuture<()>>, LinkError>> {
        Box::pin(async { Ok(None) })
    }
}

/// Stands for something that may be secret.
pub(crate) type Digest = [u8; 32];

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Credentials {
    pub token: Option<String>,
    /// Of all that could tell the server who is asking.
    pub context: Digest,
}

#[cfg_attr(not(feature = "http-client"), expect(dead_code, reason = "only HTTP uses it all"))]
pub(crate) struct Outgoing {
    /// The whole message, on one line.
    pub body: Vec<u8>,
    /// Only a request has one.
    pub id: Option<u64>,
    /// Empty for a response.
    pub method: String,
    pub params: Arc<Object>,
    pub revision: Revision,
    pub credentials: Credentials,
    /// The arguments that the tool wants repeated in headers.
    pub header_params: Arc<[HeaderParam]>,
}

#[cfg_attr(not(feature = "http-client"), expect(dead_code, reason = "only HTTP uses it all"))]
pub(crate) enum LinkError {
    /// The server has forgotten the legacy session, and did not look at the message.
    SessionEnded,
    /// The server wants another token, and did not look at the message.
    Challenged {
        challenge: String,
        error: Error,
    },
    /// An HTTP 4xx whose body is no JSON-RPC error, which is how a legacy server may meet a probe.
    Rejected(Error),
    Failed(Error),
}

impl From<Error> for LinkError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<LinkError> for Error {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::SessionEnded => Self::connection("the server has ended the session"),
            LinkError::Challenged { error, .. }
            | LinkError::Rejected(error)
            | LinkError::Failed(error) => error,
        }
    }
}
