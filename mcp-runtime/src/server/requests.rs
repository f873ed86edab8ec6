//! Methods of the program's own, which `Server::on_request` serves.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::builder::Server;
use super::config::Config;
use super::extension::Extension;
use super::plan::Plan;
use super::state::SharedState;
use crate::call::{Context, Work};
use crate::error::Error;
use crate::json::{self, Object};
use crate::jsonrpc::Params;
use crate::model;
use crate::wire::{Method, Reply, RequestMeta};

type Handler = Arc<dyn Fn(Value, Context) -> Work<Reply> + Send + Sync>;

#[derive(Clone, Default)]
struct Handlers(HashMap<String, Handler>);

impl Server {
    /// Serves a method of your own. The handler gets the request's params, and a [`Context`] as a
    /// tool does. A result that is no JSON object is sent as `{"result": ..}`, and `()` as `{}`.
    ///
    /// ```
    /// use serde_json::json;
    ///
    /// # #[tokio::main] async fn main() -> mcp::Result<()> {
    /// let server = mcp::Server::new("index", "1.0.0")
    ///     .on_request("acme/stats", async |params, _ctx| Ok(json!({"shard": params["shard"], "files": 12})));
    /// let client = mcp::Client::builder().connect_server(server).await?;
    /// assert_eq!(client.request("acme/stats", json!({"shard": 1})).await?["files"], 12);
    /// # Ok(()) }
    /// ```
    pub fn on_request<F, R>(
        mut self,
        method: impl Into<String>,
        handler: impl Fn(Value, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = anyhow::Result<R>> + Send + 'static,
        R: Serialize,
    {
        let handler: Handler = Arc::new(move |params, ctx| {
            let work = handler(params, ctx);
            Box::pin(async move { reply(model::to_value(&work.await?)) })
        });
        let (method, mut is_taken) = (method.into(), false);
        self.config
            .modules
            .edit(|all: &mut Handlers| is_taken = all.0.insert(method.clone(), handler).is_some());
        if Method::named(&method).is_some()
            || method.starts_with("notifications/")
            || method.starts_with("rpc.")
        {
            self.problems.push(format!(
                "`{method}` belongs to the protocol; give `on_request` a name such as `acme/stats`"
            ));
        } else if is_taken {
            self.problems.push(format!("`on_request` was given `{method}` twice"));
        }
        self
    }
}

fn reply(result: Result<Value, String>) -> anyhow::Result<Reply> {
    Ok(Reply::Members(match result.map_err(Error::internal)? {
        Value::Object(members) => members,
        Value::Null => Object::new(),
        other => json::object_of([("result", other)]),
    }))
}

#[allow(clippy::unnecessary_wraps, reason = "other extensions can fail to start")]
pub(super) fn start(config: &Config, _: &Arc<SharedState>) -> Result<Box<dyn Extension>, Error> {
    Ok(Box::new(config.modules.get::<Handlers>()))
}

impl Extension for Handlers {
    fn plan(
        &self,
        method: &str,
        params: &mut Params<'_>,
        _: &RequestMeta,
    ) -> Option<Result<Plan, Error>> {
        let handler = self.0.get(method)?.clone();
        let mut params = std::mem::take(params).into_object();
        params.remove("_meta");
        Some(Ok(Plan::Work(method.into(), Box::new(move |ctx| handler(params.into(), ctx)))))
    }
}
