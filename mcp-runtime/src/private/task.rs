//! The `task` key, which only the runtime can tell to be available.

#[cfg(feature = "tasks")]
use crate::handler::{Run, TaskMode};

#[cfg(feature = "tasks")]
#[doc(hidden)]
#[macro_export]
macro_rules! __mark_task {
    ($draft:ident, $mode:expr, $($refusal:tt)*) => {
        $draft.task($mode)
    };
}

/// The refusal is a `compile_error!` that points at the key.
#[cfg(not(feature = "tasks"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __mark_task {
    ($draft:ident, $mode:expr, $($refusal:tt)*) => {
        $($refusal)*
    };
}

#[cfg(feature = "tasks")]
impl super::Draft {
    pub fn task(&mut self, mode: TaskMode) {
        self.definition.task = Some(mode);
    }
}

/// Starts the task just before the handler, so that a call which is refused for its arguments, or
/// by a wrapper, makes none.
#[cfg(feature = "tasks")]
pub(super) fn started_first(mode: Option<TaskMode>, run: Run) -> Run {
    if matches!(mode, None | Some(TaskMode::Deferred)) {
        return run;
    }
    Box::new(move |arguments| {
        let (ctx, work) = (arguments.ctx.clone(), run(arguments)?);
        Some(Box::pin(async move {
            ctx.start_task().await?;
            work.await
        }))
    })
}
