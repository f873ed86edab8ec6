//! The entry points that read the command line.

use std::ffi::OsString;
use std::process::ExitCode;

use super::exit_status::MISUSED;
use super::grammar::{self, BinaryMode, Mode};
use super::screen::Screen;
use super::serving::bind;
use super::session::{self, Target};
use crate::error::Error;
use crate::server::Server;
use crate::transport::run::run_program;

impl Server {
    /// Does what the command line says, in a runtime of its own, as the whole of `main`.
    ///
    /// | arguments | effect |
    /// |---|---|
    /// | none | The same as [`run`](Self::run). |
    /// | `--http ADDR` | Prints the URL and serves Streamable HTTP. Ctrl-C lets running requests drain. |
    /// | `list`, `call`, `read`, `prompt`, `check`, `resume`, `cancel` | Acts as this server's client, with a live progress bar. |
    ///
    /// ```no_run
    /// /// Add two numbers.
    /// #[mcp::tool]
    /// async fn add(a: f64, b: f64) -> f64 {
    ///     a + b
    /// }
    ///
    /// fn main() -> std::process::ExitCode {
    ///     // cargo run -- call add a=2 b=3
    ///     mcp::Server::new("calculator", "1.0.0").tools(mcp::tools![add]).run_cli()
    /// }
    /// ```
    #[must_use = "return this from `main`, so that a failure is seen"]
    pub fn run_cli(self) -> ExitCode {
        self.run_cli_from(std::env::args_os().skip(1))
    }

    /// Like [`run_cli`](Self::run_cli), for a program that takes arguments of its own. Give it the
    /// remaining ones, without the program's name.
    #[must_use = "return this from `main`, so that a failure is seen"]
    pub fn run_cli_from(self, arguments: impl IntoIterator<Item: Into<OsString>>) -> ExitCode {
        let arguments = arguments.into_iter().map(Into::into).collect();
        let mode = match grammar::parse_for_server(&self.config.info, arguments) {
            Ok(mode) => mode,
            Err(usage) => return explain(&usage),
        };
        let screen = Screen::new();
        if matches!(mode, Mode::Client(_)) {
            screen.show_tracing();
        }
        run_program(self.serve_as(mode, screen))
    }

    /// Like [`run_cli`](Self::run_cli), in the caller's runtime and with the caller's `tracing`
    /// subscriber. It prints its own errors.
    #[must_use = "return this from `main`, so that a failure is seen"]
    pub async fn serve_cli(self) -> ExitCode {
        let arguments = std::env::args_os().skip(1).collect();
        let screen = Screen::new();
        match grammar::parse_for_server(&self.config.info, arguments) {
            Ok(mode) => self.serve_as(mode, screen.clone()).await.unwrap_or_else(|error| {
                screen.error(error);
                ExitCode::FAILURE
            }),
            Err(usage) => explain(&usage),
        }
    }

    async fn serve_as(self, mode: Mode, screen: Screen) -> Result<ExitCode, Error> {
        match mode {
            Mode::Stdio => self.serve_stdio_as_program().await,
            Mode::Http(address) => {
                self.serve_until_interrupted(bind(&address).await?, &screen).await
            }
            Mode::Client(invocation) => {
                Ok(session::run(Target::Own(Box::new(self)), invocation, screen).await)
            }
        }
    }
}

/// The whole of the `mcp` binary.
pub fn run_binary() -> ExitCode {
    let mode = match grammar::parse_for_binary() {
        Ok(parsed) => parsed,
        Err(usage) => return explain(&usage),
    };
    let screen = Screen::new();
    // A server's stderr may never be read, and `run_program` prints in a way that bears that.
    if matches!(mode, BinaryMode::Client(..) | BinaryMode::Login(_)) {
        screen.show_tracing();
    }
    run_program(async {
        Ok(match mode {
            BinaryMode::Client(invocation, remote) => {
                session::run(Target::Remote(remote), invocation, screen).await
            }
            BinaryMode::Login(command) => command.run(screen).await,
            BinaryMode::Serve(command) => command.run(screen).await?,
            BinaryMode::Dev(command) => command.run().await?,
        })
    })
}

/// Prints the help, the version or a mistake.
fn explain(usage: &clap::Error) -> ExitCode {
    let _ = usage.print();
    if usage.use_stderr() { MISUSED.into() } else { ExitCode::SUCCESS }
}
