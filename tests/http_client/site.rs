//! A loopback HTTP server that records every request, and can cut the responses that are open.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use mcp::{Client, ClientBuilder, Server};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::soon;

#[derive(Clone, Debug)]
pub struct Seen {
    /// The JSON-RPC method, or else the HTTP one.
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    /// The fields of the query and of a form.
    pub fields: HashMap<String, String>,
    pub time: Instant,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn response(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }
}

type Script = Arc<dyn Fn(&Seen) -> Option<Response> + Send + Sync>;
type Service = BoxCloneSyncService<Request, Response, Infallible>;

#[derive(Clone)]
pub struct Site {
    pub url: String,
    seen: watch::Sender<Vec<Seen>>,
    behaviour: Arc<Mutex<(Script, Service)>>,
    cut: Arc<Notify>,
}

fn service(server: Server) -> Service {
    Service::new(ServiceExt::<Request>::map_response(server.http_service(), |r| r.map(Body::new)))
}

impl Site {
    pub async fn serve(server: Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let script: Script = Arc::new(|_| None);
        let site = Self {
            url: format!("http://{}/mcp", listener.local_addr().unwrap()),
            seen: watch::Sender::default(),
            behaviour: Arc::new(Mutex::new((script, service(server)))),
            cut: Arc::default(),
        };
        let serving = site.clone();
        let app = axum::Router::new().fallback(move |request| serving.clone().answer(request));
        tokio::spawn(axum::serve(listener, app).into_future());
        site
    }

    async fn answer(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let bytes = to_bytes(body, usize::MAX).await.unwrap();
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let method = body["method"].as_str().unwrap_or(head.method.as_str()).into();
        let (path, headers) = (head.uri.path().into(), head.headers.clone());
        let forms = [head.uri.query().unwrap_or_default().as_bytes(), &bytes];
        let fields = forms
            .into_iter()
            .flat_map(|form| url::form_urlencoded::parse(form).into_owned())
            .collect();
        let seen = Seen { method, path, headers, body, fields, time: Instant::now() };
        let (script, service) = self.behaviour.lock().unwrap().clone();
        let scripted = script(&seen);
        self.seen.send_modify(|all| all.push(seen));
        let response = match scripted {
            Some(response) => response,
            None => service.oneshot(Request::from_parts(head, bytes.into())).await.unwrap(),
        };
        let cut = self.cut.notified_owned();
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(cut)))
    }

    /// From now on `script` may answer in the server's place.
    pub fn intercept(&self, script: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) {
        self.behaviour.lock().unwrap().0 = Arc::new(script);
    }

    /// From now on `script` answers this method in the server's place.
    pub fn on(
        &self,
        method: &'static str,
        script: impl Fn(&Seen) -> Response + Send + Sync + 'static,
    ) {
        self.intercept(move |seen| (seen.method == method).then(|| script(seen)));
    }

    /// Puts another server behind the same URL. Responses that are open stay so.
    pub fn replace(&self, server: Server) {
        self.behaviour.lock().unwrap().1 = service(server);
    }

    pub fn cut_streams(&self) {
        self.cut.notify_waiters();
    }

    pub async fn connect(&self, builder: ClientBuilder) -> Client {
        builder.connect_http(&self.url).await.unwrap()
    }

    pub fn all(&self) -> Vec<Seen> {
        self.seen.borrow().clone()
    }

    pub fn seen(&self, method: &str) -> Vec<Seen> {
        self.all().into_iter().filter(|seen| seen.method == method).collect()
    }

    pub async fn wait_for(&self, count: usize, method: &str) -> Vec<Seen> {
        let mut seen = self.seen.subscribe();
        let enough = |all: &Vec<Seen>| all.iter().filter(|s| s.method == method).count() >= count;
        drop(soon(seen.wait_for(enough)).await.unwrap());
        self.seen(method)
    }
}

pub fn status(code: u16, body: impl ToString) -> Response {
    let code = StatusCode::from_u16(code).unwrap();
    (code, [("content-type", "application/json")], body.to_string()).into_response()
}

/// An event stream that comes a few bytes at a time.
pub fn events(text: impl Into<String>) -> Response {
    let pieces: Vec<_> = text.into().as_bytes().chunks(7).map(<[u8]>::to_vec).collect();
    let body = Body::from_stream(stream::iter(pieces).map(Ok::<_, Infallible>));
    ([("content-type", "Text/Event-Stream; charset=utf-8")], body).into_response()
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}
