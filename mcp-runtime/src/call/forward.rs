//! Sends `tracing` events that are raised inside a request to that request's client.

use std::fmt;
use std::sync::{Arc, Weak};

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry, layer};

use super::Exchange;
use super::driver::with_current;
use super::log::{is_wanted, send_log};
use crate::json::Object;
use crate::model::Level;

/// Does the work of [`Server::forward_tracing`](crate::Server::forward_tracing) in a program that
/// has its own `tracing` subscriber.
///
/// The server's setting still chooses the targets. Events from spawned tasks find their request
/// through its span, so the subscriber must let `mcp::request=info` reach this layer.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry()
///     .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
///     .with(mcp::TracingLayer::new())
///     .init();
/// let server = mcp::Server::new("notes", "1.0.0").forward_tracing("notes=info");
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer;

impl TracingLayer {
    /// The layer. One serves every server in the process.
    pub fn new() -> Self {
        Self
    }
}

struct Owner(Weak<Exchange>);

/// Lets the events inside a span find the request that it stands for.
pub(crate) fn attach(span: &Span, exchange: &Arc<Exchange>) {
    span.with_subscriber(|(id, subscriber)| {
        let span = subscriber.downcast_ref::<Registry>()?.span(id)?;
        span.extensions_mut().replace(Owner(Arc::downgrade(exchange)))
    });
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_event(&self, event: &Event<'_>, ctx: layer::Context<'_, S>) {
        let (target, level) = (event.metadata().target(), event.metadata().level());
        // Our own events include every log that was sent, and every drop.
        if target == "mcp" || target.starts_with("mcp::") {
            return;
        }
        let owner = (ctx.event_scope(event).into_iter().flatten())
            .find_map(|span| Some(span.extensions().get::<Owner>()?.0.upgrade()));
        let Some(exchange) = owner.unwrap_or_else(|| with_current(Arc::clone)) else { return };
        let wanted = exchange.host().forwarded().is_some_and(|t| t.would_enable(target, level));
        let level = match *level {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warning,
            tracing::Level::INFO => Level::Info,
            _ => Level::Debug,
        };
        if wanted && is_wanted(&exchange, level) {
            let mut fields = Fields::default();
            event.record(&mut fields);
            let mut data = fields.into_data();
            exchange.mask().value(&mut data);
            send_log(&exchange, level, target, &data);
        }
    }
}

#[derive(Default)]
struct Fields(Object);

impl Fields {
    /// A lone message is sent as text, and anything more as an object.
    fn into_data(mut self) -> Value {
        let lone_message = if self.0.len() == 1 { self.0.remove("message") } else { None };
        lone_message.unwrap_or(Value::Object(self.0))
    }
}

macro_rules! record {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.0.insert(field.name().into(), value.into());
        }
    )*};
}

impl Visit for Fields {
    record!(record_bool: bool, record_i64: i64, record_u64: u64, record_f64: f64, record_str: &str);

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
