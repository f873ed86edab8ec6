//! Runs a handler, and turns however it ends into the one response.

use std::future::ready;
use std::sync::Arc;

use serde_json::json;
use tracing::{Instrument, Span};

use super::around::{Call, Next};
use super::config::Config;
use super::plan::{Execution, Invocation, Start};
use super::running::RunningServer;
use super::span;
use crate::call::{Alarm, Context, Ending, Exchange, Work, Working, drive, keep_beating};
use crate::error::{Error, ErrorKind};
use crate::handler::{Definition, Outcome};
use crate::model::{Kind, Level, ToolOutput};
use crate::wire::Reply;

pub(super) fn call(
    running: Arc<RunningServer>,
    call: Invocation,
    ctx: Context,
    working: Working,
    span: Span,
) -> Execution {
    let Invocation { definition, mut arguments, digits, uri, mut alarms } = call;
    // `start` only borrows these, or each call in flight would have room for them twice.
    let (mut ctx, uri) = (Some(ctx), uri.into_boxed_str());
    let execution = async move {
        let (exchange, config, definition, uri) = (&working.0, &running.config, &definition, &*uri);
        let shows_warnings =
            definition.shows_warnings || config.shows_warnings && definition.kind == Kind::Tool;
        if shows_warnings && !exchange.keeps(Level::Warning) {
            exchange.keep_logs(Some(Level::Warning));
        }
        set_alarms(exchange, definition, &mut alarms);
        let input = (&mut arguments, &digits, &mut ctx);
        let start = move || -> Work<Outcome> {
            let (mut arguments, digits) = (input.0.take(), input.1);
            let ctx = input.2.take().expect("a call starts once");
            let refusal = definition.check(&mut arguments, digits.as_deref(), &config.ignored_keys);
            match refusal.err() {
                refusal if !config.wrappers.is_empty() => {
                    let call = Call::new(definition.clone(), arguments, uri, refusal, ctx);
                    let (wrapped, definition, uri) = (
                        Next::new(config.wrappers.clone()).run(call),
                        definition.clone(),
                        uri.to_owned(),
                    );
                    Box::pin(async move { definition.vet(wrapped.await?, &uri) })
                }
                Some(text) => Box::pin(ready(definition.refusal(text))),
                None => definition.start(arguments, ctx),
            }
        };
        let ending = drive(exchange, start).await;
        // Wrappers see the outcome finished, so the innermost of them has done that.
        let finish = |outcome| {
            let outcome =
                if config.wrappers.is_empty() { definition.finish(outcome, uri) } else { outcome };
            restrict(outcome.0.reply, definition, config)
        };
        respond(exchange, definition.kind == Kind::Tool, uri, ending, finish).await;
    };
    boxed(execution, span)
}

/// Applies the server's rules for every result.
fn restrict(mut reply: Reply, definition: &Definition, config: &Config) -> Reply {
    match (&mut reply, config.max_result_size) {
        (Reply::WithMeta(inner, _), _) => {
            **inner = restrict(std::mem::replace(inner, Reply::Empty), definition, config)
        }
        // A shared cache would hand it to clients from whom it is hidden.
        (Reply::Contents(_, cache), _) => cache.public &= config.filters.is_empty(),
        // A wait only hands on a result that has passed.
        (Reply::Tool(output), Some(most)) if !definition.is_helper && output.size() > most => {
            *output = ToolOutput::error(format!(
                "`{}` has run, but its result has {} bytes, and at most {most} can be sent. Ask for less, as with a narrower query, a filter or a smaller page.",
                definition.name,
                output.size()
            ));
        }
        _ => {}
    }
    reply
}

/// Work that is no call of a handler, though it may run the user's functions.
pub(super) fn work(start: Start, working: Working, span: Span) -> Execution {
    let execution = async move {
        let exchange = &working.0;
        let ending = drive(exchange, || start(Context::new(exchange.clone()))).await;
        respond(exchange, false, "", ending, |reply| reply).await;
    };
    boxed(execution, span)
}

fn boxed(execution: impl Future<Output = ()> + Send + 'static, span: Span) -> Execution {
    if span.is_disabled() { Box::pin(execution) } else { Box::pin(execution.instrument(span)) }
}

fn respond<'a, T, F: FnOnce(T) -> Reply>(
    exchange: &'a Exchange,
    is_tool: bool,
    uri: &str,
    ending: Ending<T>,
    into_reply: F,
) -> impl Future<Output = ()> + use<'a, T, F> {
    let failed = if is_tool { failed_tool } else { failed_request };
    let outcome = match ending {
        Ending::Stopped => None,
        Ending::Returned(value) => Some((None, Ok(into_reply(value)))),
        Ending::Panicked => {
            let text = format!("`{}` panicked; the server's stderr has the details", exchange.name);
            let failed = if exchange.is_task() { failed_request } else { failed };
            Some((Some(text.clone()), failed(text)))
        }
        Ending::Failed(text, None) => Some((Some(text.clone()), failed(text))),
        Ending::Failed(text, Some(mut chosen)) => {
            chosen.edit(|message, _| message.clone_from(&text));
            let failure = Some(text).filter(|_| !chosen.asks_for_more());
            Some((failure, Err(naming_resource(chosen, uri))))
        }
    };
    let waiting = outcome.and_then(|(failure, reply)| {
        match &reply {
            Ok(Reply::Tool(output)) if output.is_error() => {
                span::record_tool_error(&Span::current())
            }
            Ok(_) => {}
            Err(error) => span::record_error(&Span::current(), error),
        }
        exchange.finish(failure, reply)
    });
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

fn set_alarms(exchange: &Arc<Exchange>, definition: &Definition, alarms: &mut Vec<Alarm>) {
    let host = exchange.host();
    if let Some(limit) = definition.timeout {
        exchange.keep_progress();
        let failed = if definition.kind == Kind::Tool { failed_tool } else { failed_request };
        let exchange = exchange.clone();
        alarms.extend(host.after(limit, async move {
            let cause = format!("`{}` timed out after {limit:?}", exchange.name);
            Box::pin(exchange.interrupt(cause, failed)).await;
        }));
    }
    if let Some(period) = definition.heartbeat.filter(|_| exchange.meta.progress_token().is_some())
    {
        alarms.extend(host.after(period, keep_beating(Arc::downgrade(exchange), period)));
    }
}
