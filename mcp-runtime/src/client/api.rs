//! What a program can ask of a server.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::Draft;
use super::round::{Core, PARTING_TIME};
use super::watch::Listeners;
use super::{Cache, ClientBuilder, Operation, Request};
use crate::json::{self, Object};
use crate::model::{self, Kind};
use crate::wire::{Change, List, Method, client as read};
use crate::{
    Drops, Error, ErrorKind, Implementation, Notification, PromptInfo, PromptOutput,
    ResourceContents, ResourceInfo, ResourceTemplateInfo, Revision, ToolInfo, ToolOutput, jsonrpc,
    schema,
};

/// A connection to one MCP server. Clones share it, and it ends with the last of them.
///
/// Every request has time limits, and can fail for those, for a connection that has ended, or with
/// the server's own error. A tool call that may have run is never repeated.
///
/// ```
/// # /// Research a topic.
/// # #[mcp::tool] fn research(topic: String) -> String { topic }
/// # #[tokio::main] async fn main() -> mcp::Result<()> {
/// # let server = mcp::Server::new("library", "1.0.0").tools(mcp::tools![research]);
/// let client = mcp::Client::builder().on_log(|log| eprintln!("{log}")).connect_server(server).await?;
/// let output = client
///     .call("research", serde_json::json!({"topic": "tides"}))
///     .on_progress(|progress| eprintln!("{:?}%", progress.percent()))
///     .await?;
/// assert_eq!(output.text(), "tides");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(pub(super) Arc<Owner>);

/// Ends the connection when the program lets go of it, though tasks still hold the core.
pub(super) struct Owner(pub Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.inbox.fail(Error::connection("the client was closed"));
        self.0.inbox.runtime.spawn(self.0.link.clone().close());
    }
}

impl Client {
    /// Begins to set up a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }

    /// The revision in use.
    pub fn revision(&self) -> Revision {
        self.core().revision()
    }

    /// The name and version that the server gives itself.
    pub fn server_info(&self) -> Option<Implementation> {
        self.core().agreement.read().info.clone()
    }

    /// The capabilities that the server declared, as it sent them.
    pub fn capabilities(&self) -> Map<String, Value> {
        self.core().agreement.read().capabilities.clone()
    }

    /// What the server wants a model to know about using it.
    pub fn instructions(&self) -> Option<String> {
        self.core().agreement.read().instructions.clone()
    }

    /// Calls a tool. `arguments` is anything that serializes to an object, or `()`. A tool that
    /// fails gives `Ok`, with an output that [`is_error`](ToolOutput::is_error).
    pub fn call(&self, name: impl Into<String>, arguments: impl Serialize) -> Request<ToolOutput> {
        Request {
            draft: Draft::new(self, Kind::Tool, name.into(), model::to_value(&arguments)),
            read: read::read_tool_output,
        }
    }

    /// Gets a prompt. Arguments that are no strings are sent as their JSON text.
    pub fn prompt(
        &self,
        name: impl Into<String>,
        arguments: impl Serialize,
    ) -> Request<PromptOutput> {
        let arguments = model::to_value(&arguments).map(as_strings);
        Request {
            draft: Draft::new(self, Kind::Prompt, name.into(), arguments),
            read: read::read_prompt,
        }
    }

    /// Reads a resource, from the cache while the server's hint holds.
    pub fn read(&self, uri: impl Into<String>) -> Request<Vec<ResourceContents>> {
        Request {
            draft: Draft::new(self, Kind::Resource, uri.into(), Ok(Value::Null)),
            read: read::read_contents,
        }
    }

    pub(super) async fn request(
        &self,
        method: Method,
        params: Value,
        topic: Option<Change>,
    ) -> Result<Value, Error> {
        let (core, settings) = (self.core(), &self.core().inbox.settings);
        let watch = core.watch(method, None, Listeners::default());
        watch
            .bound(
                settings.idle_timeout,
                settings.timeout,
                core.fetch(&watch, json::object(params), topic),
            )
            .await
    }

    /// The items of every page that have the member `key`. One `timeout` covers all the pages.
    async fn list(
        &self,
        list: List,
        key: &str,
    ) -> Result<impl Iterator<Item = Object> + use<>, Error> {
        let (core, pages) = (self.core(), self.read_pages(list, key));
        let watch = core.watch(Method::List(list), None, Listeners::default());
        watch.bound(Duration::MAX, core.inbox.settings.timeout, pages).await
    }

    async fn read_pages(
        &self,
        list: List,
        key: &str,
    ) -> Result<impl Iterator<Item = Object> + use<>, Error> {
        let (core, topic) = (self.core(), Change::List(list.kind()));
        let settings = &core.inbox.settings;
        let (mut items, mut cursors, mut bytes, mut params) =
            (Vec::new(), HashSet::new(), 0, json!({}));
        let (mut may_restart, mut memory) = (true, 0);
        loop {
            let mut page =
                match self.request(Method::List(list), params.take(), Some(topic.clone())).await {
                    // A cursor from a cached page may be one that the server no longer knows.
                    Err(error)
                        if error.kind() == ErrorKind::InvalidParams
                            && !cursors.is_empty()
                            && may_restart =>
                    {
                        core.cache.invalidate(core.server, Some(&topic));
                        (items, cursors, bytes, memory, may_restart) = Default::default();
                        continue;
                    }
                    page => page?,
                };
            let text = page.to_string();
            bytes += text.len();
            memory += crate::footprint::of(text.as_bytes());
            let found = read::objects(&mut page, list.member())?;
            items.extend(
                found.into_iter().filter(|item| item.get(key).is_some_and(Value::is_string)),
            );
            let Value::String(cursor) = page["nextCursor"].take() else {
                return Ok(items.into_iter());
            };
            params = json!({ "cursor": cursor });
            let problem = match cursors.insert(cursor) {
                false => "repeats a cursor".to_owned(),
                true if cursors.len() >= settings.max_pages => {
                    format!("has more than {} pages, the `max_pages`", settings.max_pages)
                }
                true if bytes > settings.max_message_size => {
                    "is over the `max_message_size`".to_owned()
                }
                true if memory > crate::footprint::allowance(settings.max_message_size) => {
                    "holds too many values for the `max_message_size`".to_owned()
                }
                true => continue,
            };
            return Err(Error::protocol(format!(
                "the server's list of {} {problem}",
                list.member()
            )));
        }
    }

    /// The server's tools. On modern HTTP, one whose `x-mcp-header` marks are illegal is left out.
    pub async fn list_tools(&self) -> Result<Vec<ToolInfo>, Error> {
        let mut tools: Vec<_> = self.list(List::Tools, "name").await?.map(ToolInfo).collect();
        if self.core().mirrors_arguments() {
            let mut header_params = HashMap::new();
            tools.retain(|tool| {
                let found = schema::header_params(tool.input_schema());
                let found = found.inspect_err(|why| {
                    tracing::warn!("left out the tool {:?}: {why:?}", json::excerpt(tool.name()))
                });
                found
                    .map(|found| header_params.insert(tool.name().to_owned(), found.into()))
                    .is_ok()
            });
            *self.core().header_params.lock() = header_params;
        }
        Ok(tools)
    }

    /// The server's prompts.
    pub async fn list_prompts(&self) -> Result<Vec<PromptInfo>, Error> {
        Ok(self.list(List::Prompts, "name").await?.map(PromptInfo).collect())
    }

    /// The server's resources.
    pub async fn list_resources(&self) -> Result<Vec<ResourceInfo>, Error> {
        Ok(self.list(List::Resources, "uri").await?.map(ResourceInfo).collect())
    }

    /// The server's resource templates.
    pub async fn list_resource_templates(&self) -> Result<Vec<ResourceTemplateInfo>, Error> {
        Ok(self.list(List::Templates, "uriTemplate").await?.map(ResourceTemplateInfo).collect())
    }

    /// Suggestions for an argument of a prompt. `others` holds the arguments chosen so far, or is `()`.
    pub async fn complete_prompt(
        &self,
        name: &str,
        argument: &str,
        typed: &str,
        others: impl Serialize,
    ) -> Result<Vec<String>, Error> {
        self.complete(
            json!({ "type": "ref/prompt", "name": name }),
            argument,
            typed,
            model::to_value(&others),
        )
        .await
    }

    /// Suggestions for a variable of a resource template.
    pub async fn complete_resource(
        &self,
        template: &str,
        variable: &str,
        typed: &str,
        others: impl Serialize,
    ) -> Result<Vec<String>, Error> {
        self.complete(
            json!({ "type": "ref/resource", "uri": template }),
            variable,
            typed,
            model::to_value(&others),
        )
        .await
    }

    async fn complete(
        &self,
        target: Value,
        name: &str,
        typed: &str,
        others: Result<Value, String>,
    ) -> Result<Vec<String>, Error> {
        let others =
            others.map(as_strings).map_err(|why| Error::local(ErrorKind::InvalidParams, why))?;
        let params =
            read::completion_params(self.revision(), target, name, typed, json::object(others));
        let result = self.request(Method::Complete, params, None).await?;
        Ok(json::items(result["completion"].get("values"))
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect())
    }

    /// Has the resource's changes reported to [`on_change`](ClientBuilder::on_change).
    pub async fn subscribe(&self, uri: &str) -> Result<(), Error> {
        self.set_subscribed(uri, Method::Subscribe).await
    }

    /// Ends a subscription.
    pub async fn unsubscribe(&self, uri: &str) -> Result<(), Error> {
        self.set_subscribed(uri, Method::Unsubscribe).await
    }

    async fn set_subscribed(&self, uri: &str, method: Method) -> Result<(), Error> {
        let (core, is_request) = (self.core(), method.exists_in(self.revision()));
        if !core.agreement.read().declares("resources", "subscribe") {
            return Err(Error::local(
                ErrorKind::Unsupported,
                "the server takes no subscriptions to resources",
            ));
        }
        if is_request {
            self.request(method, json!({ "uri": uri }), None).await?;
        }
        if core.following.set_subscribed(uri, method == Method::Subscribe) && !is_request {
            core.following.reopen();
            let refusal = core.following.refusal(uri).await;
            if let Some(refusal) = refusal.filter(|_| method == Method::Subscribe) {
                core.following.set_subscribed(uri, false);
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Sends a custom notification.
    pub fn notify<N: Notification + Serialize>(
        &self,
        notification: &N,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, N> {
        let params = model::params_of(notification)
            .map_err(|why| Error::local(ErrorKind::InvalidParams, why));
        async {
            let (core, body) = (self.core(), jsonrpc::encode_call(None, N::METHOD, &params?));
            let sending = async {
                let mut credentials = core.link.clone().credentials(None).await?;
                let attempt = |given| core.send_once(N::METHOD, body.clone(), given);
                core.in_session(&mut credentials, attempt).await
            };
            tokio::time::timeout(core.inbox.settings.idle_timeout, sending).await.map_err(|_| {
                Error::local(ErrorKind::TimedOut, "the server does not read its input")
            })?
        }
    }

    /// The calls that are running, oldest first, each with its latest progress.
    pub fn operations(&self) -> Vec<Operation> {
        self.core().operations.lock().values().filter_map(|watch| watch.operation()).collect()
    }

    /// The notifications that were dropped so far.
    pub fn drops(&self) -> Drops {
        self.core().inbox.drops.snapshot()
    }

    /// The client's cache, with its hits and misses.
    pub fn cache(&self) -> &Cache {
        &self.core().cache
    }

    /// Ends the connection for every clone, and waits until a child process is gone.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(PARTING_TIME, self.core().parting.write()).await;
        self.core().inbox.fail(Error::connection("the client was closed"));
        self.core().link.clone().close().await;
        self.core().inbox.settle_shared().await;
    }
}

/// The arguments of prompts are all strings.
fn as_strings(mut arguments: Value) -> Value {
    if let Value::Object(members) = &mut arguments {
        members.retain(|_, value| !value.is_null());
        members
            .values_mut()
            .filter(|value| !value.is_string())
            .for_each(|value| *value = value.to_string().into());
    }
    arguments
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("revision", &self.revision()).finish_non_exhaustive()
    }
}
