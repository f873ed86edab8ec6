//! The keys that need the feature `tasks`, which only the runtime can tell to be on.

pub(super) use feature::started_first;

#[cfg(feature = "tasks")]
mod feature {
    use crate::handler::{Run, TaskMode};

    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_tasks {
        ($option:expr, $($refusal:tt)*) => {
            $option
        };
    }

    /// Starts the task just before the handler, so that a call which is refused for its arguments, or
    /// by a wrapper, makes none.
    pub fn started_first(mode: Option<TaskMode>, run: Run) -> Run {
        if matches!(mode, None | Some(TaskMode::Deferred | TaskMode::Job)) {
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
}

#[cfg(not(feature = "tasks"))]
mod feature {
    use crate::handler::{Run, TaskMode};

    /// The refusal is a `compile_error!` that points at the key.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __with_tasks {
        ($option:expr, $($refusal:tt)*) => {
            $($refusal)*
        };
    }

    pub fn started_first(_: Option<TaskMode>, run: Run) -> Run {
        run
    }
}
