//! Repeats what a handler logs as `tracing` events.

use std::fmt::Display;

use serde_json::Value;

use crate::model::Level;

/// Expands `$macro` for the `tracing` level that stands for ours, which must be a constant there.
macro_rules! at_level {
    ($level:expr, $macro:ident!($($argument:tt)*)) => {
        match $level {
            Level::Debug => tracing::$macro!(target: "mcp::log", tracing::Level::DEBUG, $($argument)*),
            Level::Info | Level::Notice => tracing::$macro!(target: "mcp::log", tracing::Level::INFO, $($argument)*),
            Level::Warning => tracing::$macro!(target: "mcp::log", tracing::Level::WARN, $($argument)*),
            _ => tracing::$macro!(target: "mcp::log", tracing::Level::ERROR, $($argument)*),
        }
    };
}

#[inline]
pub(super) fn is_traced(level: Level) -> bool {
    at_level!(level, event_enabled!(logger, message))
}

pub(super) fn trace_log(level: Level, logger: &str, message: &dyn Display) {
    at_level!(level, event!(logger, "{message}"));
}

pub(crate) fn trace_value(level: Level, logger: &str, data: &Value) {
    match data {
        Value::String(text) => trace_log(level, logger, text),
        other => trace_log(level, logger, other),
    }
}
