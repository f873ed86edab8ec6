//! Gives each request a span, names that to the server, and times the request.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde_json::Value;
use tracing::{Span, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::tracker::RequestTracker;
use super::transport::TransportError;
use crate::call::telemetry::{Durations, Timing};
use crate::json::{self, Object};
use crate::model::{Kind, Revision};
use crate::wire::Method;

pub(super) struct Telemetry {
    durations: Durations,
    is_http: bool,
    _session: Timing,
}

impl Telemetry {
    pub fn new(is_http: bool) -> Self {
        let durations = Durations::of("client");
        Self { _session: durations.time_session(is_http), durations, is_http }
    }

    /// Puts the span's `traceparent` in `params`, unless the program has given its own.
    pub fn observe<'a>(
        &self,
        tracker: &RequestTracker,
        revision: Revision,
        params: &'a mut Object,
    ) -> Observed<'a> {
        let subject =
            |kind| tracker.subject.as_deref().filter(|_| tracker.method == Method::Invoke(kind));
        let name = subject(Kind::Tool).or(subject(Kind::Prompt));
        let span = tracing::info_span!(
            target: "mcp::client",
            "request",
            otel.name = [Some(&*tracker.method_name), name].into_iter().flatten().collect::<Vec<_>>().join(" "),
            otel.kind = "client",
            mcp.method.name = &*tracker.method_name,
            mcp.protocol.version = revision.as_str(),
            gen_ai.operation.name = subject(Kind::Tool).map(|_| "execute_tool"),
            gen_ai.tool.name = subject(Kind::Tool),
            gen_ai.prompt.name = subject(Kind::Prompt),
            "error.type" = field::Empty,
            otel.status_code = field::Empty,
        );
        let mut carrier = HashMap::new();
        let has_own = params.get("_meta").is_some_and(|meta| meta.get("traceparent").is_some());
        if !has_own || tracker.listeners.relay.is_some() {
            TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
        }
        carrier.retain(|_, value: &mut String| !value.is_empty());
        for (key, value) in &carrier {
            json::object_at(params, "_meta").insert(key.clone(), value.as_str().into());
        }
        let mut timing =
            self.durations.time_operation(tracker.method, name, revision, self.is_http);
        timing.fail_as("cancelled");
        Observed { params, added: carrier.into_keys().collect(), span, timing }
    }
}

/// One round trip.
pub(super) struct Observed<'a> {
    pub params: &'a mut Object,
    /// These are taken out again, since the next round trip has a span of its own.
    added: Vec<String>,
    span: Span,
    timing: Timing,
}

impl Observed<'_> {
    pub fn end(mut self, outcome: &Result<Value, TransportError>) {
        match outcome {
            Ok(result) => {
                self.timing.error_type = (result["isError"] == true).then(|| "tool_error".into())
            }
            Err(TransportError::SessionEnded) => self.timing.fail_as("session_ended"),
            Err(
                TransportError::Unauthorized(error)
                | TransportError::Rejected(error)
                | TransportError::Failed(error),
            ) => self.timing.fail(error),
        }
        if let Some(error_type) = &self.timing.error_type {
            self.span.record("error.type", error_type).record("otel.status_code", "error");
        }
        for key in &self.added {
            json::object_at(self.params, "_meta").remove(key);
        }
    }
}
