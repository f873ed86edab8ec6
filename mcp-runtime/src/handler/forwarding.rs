//! What is particular to a definition whose calls go to another server.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::completion::Completion;
use crate::call::Work;
use crate::schema::HeaderParam;

/// Keeps a subscription at the other server until it is dropped.
pub(crate) type Hold = Box<dyn Send + Sync>;
type Complete = Box<dyn Fn(&str, Completion) -> Work<Vec<String>> + Send + Sync>;
type Subscribe = Box<dyn Fn(&str) -> Work<Hold> + Send + Sync>;

/// Its arguments are not checked, its results are not changed, and a resource gets its URI as `uri`.
#[derive(Default)]
pub(crate) struct Forwarding {
    pub is_listed: Arc<AtomicBool>,
    /// A further name that it can be called by, since a page knows nothing of prefixes.
    pub alias: Option<String>,
    /// A modern client's answers and state go to the other server as they are.
    #[allow(dead_code, reason = "only the `elicit` feature has rounds")]
    pub passes_rounds: bool,
    pub header_params: Vec<HeaderParam>,
    pub complete: Option<Complete>,
    pub subscribe: Option<Subscribe>,
}
