//! The MCP endpoint, as a tower `Service`.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body::Body;

use super::body::{EVENTS, ResponseStream};
use super::refusal::Refusal;
use super::sessions::Sessions;
use super::settings::HttpSettings;
use super::{BoxError, HttpBody, Response, gate};
use crate::call::{HttpRequest, Origin, Outbox, race};
use crate::server::RunningServer;
use crate::wire::headers::{self, REVISION, SESSION, Service};
use crate::{Error, Server};

pub(super) struct Endpoint {
    pub running: Arc<RunningServer>,
    pub settings: HttpSettings,
    pub sessions: Sessions,
    /// Otherwise a router has chosen the path.
    checks_path: bool,
}

impl Endpoint {
    pub fn start(mut server: Server, checks_path: bool) -> Result<Arc<Self>, Error> {
        let settings: HttpSettings = server.config.modules.get();
        #[cfg(feature = "auth")]
        let has_verifier =
            settings.auth.as_ref().map(|auth| server.problems.extend(auth.problems())).is_some();
        #[cfg(not(feature = "auth"))]
        let has_verifier = false;
        for handler in server
            .state
            .registry
            .read()
            .all()
            .filter(|handler| !handler.scopes.is_empty() && !has_verifier)
        {
            server.problems.push(format!(
                "`{}` has `scopes`, and nothing checks tokens; call `Server::auth`, from the feature `auth`",
                handler.name
            ));
        }
        let running = RunningServer::start(server)?;
        running.state.subscriptions.expect_no_stream();
        let sessions = Sessions::new(settings.max_sessions, settings.session_idle_timeout);
        Ok(Arc::new(Self { running, settings, sessions, checks_path }))
    }

    pub async fn drain(&self) {
        self.running.closing.raise();
        self.sessions.close_streams();
        self.running.drain().await;
        self.sessions.end_all();
    }

    /// The status tells a load balancer that another replica may be tried.
    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.running.closing.is_raised() {
            let message = "the server is shutting down; this request was not started";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        Ok(())
    }

    /// A session id is looked up even where none are stored. The 404 makes its client shake hands
    /// again, and so learn what is no longer served.
    pub fn needs_session(&self, headers: &HeaderMap) -> bool {
        self.settings.stores_sessions || headers.contains_key(SESSION)
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<impl Body<Error: Into<BoxError>>>,
    ) -> Result<Response, Infallible> {
        let (request, body) = request.into_parts();
        let page = match gate::admit(&self.settings, &request) {
            Ok(page) => page,
            Err(refusal) => return Ok(refusal.into_response()),
        };
        let mut response = self.route(request, body).await.unwrap_or_else(Refusal::into_response);
        page.into_iter().for_each(|origin| gate::share_with(origin, &mut response));
        Ok(response)
    }

    async fn route(
        &self,
        request: Parts,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<Response, Refusal> {
        // A browser sends no token with a preflight.
        if request.method == Method::OPTIONS {
            return Ok(gate::preflight(&request.headers));
        }
        let path = request.uri.path();
        #[cfg(feature = "auth")]
        if let Some(metadata) =
            self.settings.auth.as_ref().and_then(|auth| auth.metadata(path, || self.scopes()))
            && request.method == Method::GET
        {
            return Ok(HttpBody::json(StatusCode::OK, metadata.to_string().into()));
        }
        if self.checks_path
            && path.trim_end_matches('/') != self.settings.path.trim_end_matches('/')
        {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("the MCP endpoint is {}", self.settings.path),
            ));
        }
        let admitted = Arc::new(HttpRequest {
            #[cfg(feature = "auth")]
            caller: match &self.settings.auth {
                Some(auth) => Some(auth.authenticate(&request.headers).await?),
                None => None,
            },
            #[cfg(feature = "auth")]
            lacks: std::sync::OnceLock::new(),
            headers: request.headers,
            extensions: request.extensions,
        });
        let (headers, origin) = (&admitted.headers, Origin(Some(admitted.clone())));
        match request.method {
            Method::POST => self.post(headers, &origin, self.read_body(headers, body).await?).await,
            Method::GET if is_legacy(headers)? && self.needs_session(headers) => {
                self.open_stream(headers, &origin)
            }
            Method::DELETE if is_legacy(headers)? && self.needs_session(headers) => self
                .sessions
                .end(headers, origin.principal())
                .map(|()| HttpBody::empty(StatusCode::NO_CONTENT)),
            _ => {
                let message = "send messages by POST; GET and DELETE need the `Mcp-Session-Id` of a legacy session";
                let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message);
                Err(refusal.with_header(header::ALLOW, HeaderValue::from_static("POST")))
            }
        }
    }

    /// A session has one such stream, and a new one replaces the last.
    fn open_stream(&self, headers: &HeaderMap, origin: &Origin) -> Result<Response, Refusal> {
        if !gate::accepts(headers, EVENTS) {
            return Err(Refusal::needs_stream());
        }
        self.check_open()?;
        let lease = self.sessions.find(headers, origin.principal())?;
        let outbox = Outbox::new(self.running.config.limits.queued_output);
        lease.stream_to(&outbox);
        Ok(HttpBody::events(
            ResponseStream { outbox, lease, cancels: None },
            self.settings.keep_alive_interval,
        ))
    }

    #[cfg(feature = "auth")]
    fn scopes(&self) -> Vec<String> {
        let registry = self.running.state.registry.read();
        let scopes: std::collections::BTreeSet<_> =
            registry.all().flat_map(|handler| &handler.scopes).collect();
        scopes.into_iter().cloned().collect()
    }
}

/// With neither header it may be a client of any era, probing.
fn is_legacy(headers: &HeaderMap) -> Result<bool, Refusal> {
    let service = headers::service_by_headers(headers)
        .map_err(|error| Refusal::of(StatusCode::BAD_REQUEST, error))?;
    Ok(service == Service::InSession
        && (headers.contains_key(SESSION) || headers.contains_key(REVISION)))
}

/// A server as a tower `Service`, which answers on whatever path it is mounted at.
///
/// [`ServerHandle::shutdown`](crate::ServerHandle::shutdown) drains it and ends its streams, which
/// a graceful shutdown of the surrounding application would otherwise wait for.
#[derive(Clone)]
pub struct HttpService {
    endpoint: Arc<Endpoint>,
    /// Dropping the last of these ends the task that waits for a shutdown.
    _alive: tokio::sync::mpsc::Sender<()>,
}

impl Server {
    /// The server as a tower `Service`, to mount in axum or the like. Call it inside a runtime.
    ///
    /// # Panics
    /// If the set-up is wrong, as a router does for a bad route. To get that as an error, use
    /// [`try_http_service`](Self::try_http_service).
    #[track_caller]
    pub fn http_service(self) -> HttpService {
        match self.try_http_service() {
            Ok(service) => service,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`http_service`](Self::http_service), without the panic.
    ///
    /// # Errors
    /// If the set-up is wrong, or this is not inside a runtime.
    pub fn try_http_service(self) -> Result<HttpService, Error> {
        let endpoint = Endpoint::start(self, false)?;
        let (alive, mut dropped) = tokio::sync::mpsc::channel(1);
        let draining = endpoint.clone();
        tokio::spawn(async move {
            if race(draining.running.state.shutdown.raised(), dropped.recv()).await.is_some() {
                draining.drain().await;
            }
        });
        Ok(HttpService { endpoint, _alive: alive })
    }
}

impl<B> tower_service::Service<Request<B>> for HttpService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<HttpBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.endpoint.clone().answer(request))
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").finish_non_exhaustive()
    }
}
