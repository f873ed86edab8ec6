//! Runs a handler, and turns however it ends into the one response.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tracing::{Instrument, Span};

use super::dispatch::Plan;
use super::registry::Registry;
use super::{Call, Execution, Next, RunningServer, span};
use crate::call::{Ending, Exchange, Work, Working, share_worker, spawn_on};
use crate::error::{Error, describe};
use crate::handler::Definition;
use crate::jsonrpc::Params;
use crate::model::Kind;
use crate::wire::{List, Reply};
use crate::{Completion, Context, ErrorKind, Outcome, ToolOutput, footprint, json};

/// A call of a tool, prompt or resource that has been found and not yet started.
pub(super) struct Invocation {
    pub definition: Arc<Definition>,
    pub arguments: Value,
    /// The arguments with the digits that a JSON value loses, for a handler that needs them.
    digits: Option<Box<Value>>,
    /// Empty unless a resource is read.
    uri: String,
    #[cfg(feature = "elicit")]
    retry: crate::wire::input_request::Retry,
}

pub(super) fn plan(
    registry: &Registry,
    kind: Kind,
    params: &mut Params<'_>,
) -> Result<Invocation, Error> {
    let (definition, mut arguments, uri) = find(registry, kind, params)?;
    let needs_digits = definition.input.as_ref().is_some_and(|i| i.checker.has_wide_integers);
    let mut digits = needs_digits.then(|| params.with_all_digits("arguments")).flatten();
    // Some model APIs hand over the arguments as text, and some hosts pass that on.
    if let Value::String(text) = &arguments {
        let unfold = |text: &str| footprint::unfold(text, &mut { footprint::MOST_UNFOLDED });
        digits = needs_digits.then(|| unfold(&json::quote_wide_integers(text)?)).flatten();
        arguments = unfold(text).unwrap_or_default();
    }
    if !arguments.is_object() {
        return Err(Error::invalid_params("`arguments` must be an object"));
    }
    Ok(Invocation {
        definition,
        arguments,
        digits: digits.map(Box::new),
        uri,
        #[cfg(feature = "elicit")]
        retry: crate::wire::input_request::Retry::take(params),
    })
}

fn find(
    registry: &Registry,
    kind: Kind,
    params: &mut Params<'_>,
) -> Result<(Arc<Definition>, Value, String), Error> {
    let list = match kind {
        Kind::Tool => List::Tools,
        Kind::Prompt => List::Prompts,
        Kind::Resource => {
            let uri = params.text("uri")?;
            let (definition, arguments) = registry.resource(uri)?;
            return Ok((definition, arguments, uri.into()));
        }
    };
    let definition = registry.named(list, params.text("name")?)?;
    let arguments = params.take("arguments").unwrap_or_else(|| json!({}));
    Ok((definition, arguments, String::new()))
}

impl Invocation {
    pub fn into_execution(
        self,
        running: &Arc<RunningServer>,
        working: Working,
        span: Span,
    ) -> Execution {
        let Self { definition, mut arguments, digits, uri, .. } = self;
        let wrappers = (!running.config.wrappers.is_empty())
            .then(|| Next { running: running.clone(), depth: 0 });
        #[cfg(feature = "tasks")]
        if definition.task.is_some() {
            let takes_tasks = crate::wire::task::is_declared(&working.0.meta);
            working
                .0
                .allow_task(takes_tasks.then(|| running.tasks.keeper(definition.scopes.clone())));
        }
        let execution = async move {
            let (exchange, is_wrapped) = (&working.0, wrappers.is_some());
            #[cfg(feature = "elicit")]
            if let Err(refusal) =
                exchange.open_questions(definition.kind, &uri, &arguments, self.retry)
            {
                return respond(exchange, false, "", Ending::Returned(Err(refusal.into()))).await;
            }
            let _timer =
                definition.timeout.map(|limit| Timer::start(exchange, definition.kind, limit));
            let (definition, uri) = (&definition, &uri);
            let start = move || -> Work<Outcome> {
                let (ctx, ignored) =
                    (Context::new(exchange.clone()), &exchange.env().limits.ignored_keys);
                let refusal = definition.check(&mut arguments, digits.as_deref(), ignored).err();
                match (wrappers, refusal) {
                    (None, None) => definition.start(arguments, ctx),
                    (None, Some(text)) => Box::pin(std::future::ready(definition.refusal(text))),
                    (Some(next), refusal) => Box::pin(next.run(Call {
                        definition: definition.clone(),
                        arguments,
                        uri: uri.clone(),
                        own_uri: definition.own_spelling(uri),
                        refusal,
                        ctx,
                    })),
                }
            };
            #[cfg(feature = "elicit")]
            let start = || exchange.watch_questions(start());
            let ending = exchange.drive(start).await;
            let ending =
                ending.map(
                    |outcome| {
                        if is_wrapped { outcome.0 } else { definition.finish(outcome, uri).0 }
                    },
                );
            #[cfg(feature = "elicit")]
            let ending = ending.map(|reply| exchange.uncached_if_retry(reply));
            respond(exchange, definition.kind == Kind::Tool, uri, ending).await;
        };
        boxed(execution, span)
    }
}

/// A job for work that is no call of a handler, though it may run the user's functions.
pub(super) fn execute(
    working: Working,
    span: Span,
    start: Box<dyn FnOnce(Context) -> Work<Reply> + Send>,
) -> Execution {
    let execution = async move {
        let exchange = &working.0;
        let ending = exchange.drive(|| start(Context::new(exchange.clone()))).await;
        respond(exchange, false, "", ending).await;
    };
    boxed(execution, span)
}

fn boxed(execution: impl Future<Output = ()> + Send + 'static, span: Span) -> Execution {
    if span.is_disabled() { Box::pin(execution) } else { Box::pin(execution.instrument(span)) }
}

fn respond<'a>(
    exchange: &'a Exchange,
    is_tool: bool,
    uri: &str,
    ending: Ending<Reply>,
) -> impl Future<Output = ()> + use<'a> {
    let failed = if is_tool { failed_tool } else { failed_request };
    let (failure, reply) = match ending {
        Ending::Stopped => (None, None),
        Ending::Returned(Ok(reply)) => (None, Some(Ok(reply))),
        Ending::Panicked => {
            let text = format!("`{}` panicked; the server's stderr has the details", exchange.name);
            #[cfg(feature = "tasks")]
            let failed = if exchange.is_task() { failed_request } else { failed };
            (Some(text.clone()), Some(failed(text)))
        }
        Ending::Returned(Err(error)) => {
            let text = describe(error.as_ref());
            let reply = match Error::chosen_in(error.as_ref()) {
                Some(chosen) => {
                    Err(naming_resource(chosen.clone().with_message(text.clone()), uri))
                }
                None => failed(text.clone()),
            };
            // On HTTP this error needs status 400, which a log before it would turn into a stream.
            let needs_status = reply
                .as_ref()
                .is_err_and(|e| e.code() == Some(crate::error::code::MISSING_CAPABILITY));
            (Some(text).filter(|_| !needs_status), Some(reply))
        }
    };
    match &reply {
        Some(Ok(Reply::Tool(output))) if output.is_error() => {
            span::record_tool_error(&Span::current())
        }
        Some(Err(error)) => span::record_error(&Span::current(), error),
        _ => {}
    }
    let waiting = reply.and_then(|reply| exchange.finish(failure, reply));
    async {
        if let Some(waiting) = waiting {
            waiting.await;
        }
    }
}

/// The newest revision tells a missing resource from other bad params by the URI in the data.
fn naming_resource(error: Error, uri: &str) -> Error {
    let lacks_uri =
        error.kind() == ErrorKind::NotFound && error.data().is_none() && !uri.is_empty();
    if lacks_uri { error.with_data(json!({ "uri": uri })) } else { error }
}

fn failed_tool(text: String) -> Result<Reply, Error> {
    Ok(Reply::Tool(ToolOutput::error(text)))
}

fn failed_request(text: String) -> Result<Reply, Error> {
    Err(Error::internal(text))
}

/// A task of its own, so that it fires while the handler computes without yielding.
struct Timer(AbortHandle);

impl Timer {
    fn start(exchange: &Arc<Exchange>, kind: Kind, limit: Duration) -> Self {
        let (exchange, expiry) = (exchange.clone(), tokio::time::sleep(limit));
        let failed = if kind == Kind::Tool { failed_tool } else { failed_request };
        let task = spawn_on(&Handle::current(), async move {
            expiry.await;
            let cause = format!("`{}` timed out after {limit:?}", exchange.name);
            // The handler's end aborts this task, which must not cut the response short.
            spawn_on(&Handle::current(), exchange.interrupt(cause, failed));
        });
        share_worker();
        Self(task.abort_handle())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) fn plan_completion(
    registry: &Registry,
    params: &mut Params<'_>,
    origin: &crate::call::Origin,
) -> Result<Plan, Error> {
    let [target, argument, context] =
        ["ref", "argument", "context"].map(|name| params.take(name).unwrap_or_default());
    let definition =
        match (target["type"].as_str(), target["name"].as_str(), target["uri"].as_str()) {
            (Some("ref/prompt"), Some(name), _) => registry.named(List::Prompts, name)?,
            (Some("ref/resource"), _, Some(uri)) => registry
                .named(List::Templates, uri)
                .or_else(|_| registry.named(List::Resources, uri))?,
            _ => {
                return Err(Error::invalid_params(
                    "`ref` must name a prompt or a resource template",
                ));
            }
        };
    origin.require(&definition.scopes)?;
    let (Some(name), Some(typed)) = (argument["name"].as_str(), argument["value"].as_str()) else {
        return Err(Error::invalid_params("`argument` needs a `name` and a `value`, both strings"));
    };
    let (name, typed, others) =
        (name.to_owned(), typed.to_owned(), json::object(context["arguments"].clone()));
    let logger = definition.name.clone();
    let start = move |ctx| -> Work<Reply> {
        let suggestions = definition.complete(&name, Completion::new(typed, others, ctx));
        Box::pin(async move { Ok(Reply::Suggestions(suggestions.await?)) })
    };
    Ok(Plan::Work(logger, Box::new(start)))
}
