//! Serves as the whole of a program.

use std::process::ExitCode;

use crate::Server;
use crate::server::{flush_stderr, print_warnings};

impl Server {
    /// Serves on stdio in a runtime of its own, as the whole of `main`. It never reads the command line.
    ///
    /// Unless the program has its own `tracing` subscriber, warnings go to stderr, and `RUST_LOG`
    /// widens that. It returns after the drain period even if a tool is stuck. The rest is as for
    /// [`serve_stdio`](Self::serve_stdio), which is the one to use inside `#[tokio::main]`.
    #[must_use = "return this from `main`, so that a failure to start is seen"]
    pub fn run(self) -> ExitCode {
        run_program(async { self.serve_stdio().await.map(|()| ExitCode::SUCCESS) })
    }
}

pub(crate) fn run_program(
    program: impl Future<Output = Result<ExitCode, crate::Error>>,
) -> ExitCode {
    print_warnings();
    let outcome = in_own_runtime(program);
    flush_stderr();
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn in_own_runtime(
    program: impl Future<Output = Result<ExitCode, crate::Error>>,
) -> crate::Result<ExitCode> {
    if tokio::runtime::Handle::try_current().is_ok() {
        crate::bail!(
            "`run` and `run_cli` make their own runtime; inside `#[tokio::main]`, await `serve_stdio()` or `serve_cli()` instead"
        );
    }
    // Spare workers keep timers running on a small machine while async handlers compute.
    let workers = std::thread::available_parallelism().map_or(4, |cores| cores.get().max(4));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(program);
    runtime.shutdown_background();
    Ok(outcome?)
}
