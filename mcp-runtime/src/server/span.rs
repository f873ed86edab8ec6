//! The `tracing` span of a request, with OpenTelemetry's names for MCP.

use serde_json::Value;
use tracing::{Span, field};

use crate::error::Error;
use crate::json;
use crate::jsonrpc::{Params, RequestId};
use crate::model::Kind;
use crate::wire::{Method, RequestMeta};

pub(super) fn of(method: Method, id: &RequestId, params: &Params<'_>, meta: &RequestMeta) -> Span {
    let subject = |kind| {
        let member = method.subject().filter(|_| method == Method::Invoke(kind))?;
        params.text(member).ok().map(json::excerpt)
    };
    let traced = |key| meta.rest.get(key).and_then(Value::as_str);
    // The macro evaluates these fields only if a subscriber wants the span.
    tracing::info_span!(
        target: "mcp::request",
        "request",
        otel.name = match subject(Kind::Tool).or_else(|| subject(Kind::Prompt)) {
            Some(name) => format!("{} {name}", method.name()),
            None => method.name().into(),
        },
        otel.kind = "server",
        mcp.method.name = method.name(),
        mcp.protocol.version = meta.revision.as_str(),
        jsonrpc.request.id = id.to_string(),
        gen_ai.operation.name = subject(Kind::Tool).map(|_| "execute_tool"),
        gen_ai.tool.name = subject(Kind::Tool).as_deref(),
        gen_ai.prompt.name = subject(Kind::Prompt).as_deref(),
        mcp.resource.uri = subject(Kind::Resource).as_deref(),
        traceparent = traced("traceparent"),
        tracestate = traced("tracestate"),
        baggage = traced("baggage"),
        "error.type" = field::Empty,
        otel.status_code = field::Empty,
    )
}

pub(super) fn record_error(span: &Span, error: &Error) {
    span.record("error.type", error.code().map(field::display)).record("otel.status_code", "error");
}

pub(super) fn record_tool_error(span: &Span) {
    span.record("error.type", "tool_error").record("otel.status_code", "error");
}
