//! Observes `tracing`, whose subscriber belongs to the whole process.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const IS_CHILD: &str = "MCP_TEST_IN_OWN_PROCESS";

/// Runs the calling test again in a process of its own, and there runs `body` on a paused clock.
pub fn in_own_process<F: AsyncFnOnce()>(body: F) {
    if std::env::var_os(IS_CHILD).is_some() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        return runtime.enable_all().start_paused(true).build().unwrap().block_on(body());
    }
    let (_crate, closure) = std::any::type_name::<F>().split_once("::").unwrap();
    let test = closure.trim_end_matches("::{{closure}}");
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", test, "--color", "never"])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&child.stdout), String::from_utf8_lossy(&child.stderr));
    assert!(child.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// The fields of an event or span, as text.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}

/// One event.
#[derive(Clone, Debug)]
pub struct Trace {
    pub target: &'static str,
    pub level: Level,
    /// The message and the values of all other fields.
    pub text: String,
    /// The fields of the request's span, if the event was raised inside one.
    pub request: Option<Fields>,
}

/// A layer that keeps every event.
#[derive(Clone, Default)]
pub struct Traces(Arc<Mutex<Vec<Trace>>>);

impl Traces {
    /// Becomes the subscriber of the process.
    pub fn install() -> Self {
        let traces = Self::default();
        tracing_subscriber::registry().with(traces.clone()).init();
        traces
    }

    /// The events so far with this target.
    pub fn of(&self, target: &str) -> Vec<Trace> {
        self.0.lock().unwrap().iter().filter(|trace| trace.target == target).cloned().collect()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Traces {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        context.span(id).unwrap().extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        values.record(context.span(id).unwrap().extensions_mut().get_mut::<Fields>().unwrap());
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut spans = context.event_scope(event).into_iter().flatten();
        let request = spans.find(|span| span.metadata().target() == "mcp::request");
        self.0.lock().unwrap().push(Trace {
            target: event.metadata().target(),
            level: *event.metadata().level(),
            text: fields.0.into_values().collect::<Vec<_>>().join(" "),
            request: request.and_then(|span| span.extensions().get::<Fields>().cloned()),
        });
    }
}
