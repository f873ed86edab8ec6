//! `Context::run`: starts a program, follows its output, and ends it with the request.

use std::fmt;
use std::io;
use std::pin::{Pin, pin};
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::output::{Kept, Line};
use crate::call::{Context, Flag};
use crate::error::Error;
use crate::sync::Mutex;
use crate::transport::platform::spawn_tethered;

/// How long a stream is waited for after the program's exit. What it left running may hold it open.
const SETTLING: Duration = Duration::from_millis(250);
/// The most that a pipe holds, and so the most of the program's own output that can follow its exit.
const LARGEST_PIPE: usize = 1 << 20;
const CHUNK: usize = 16 << 10;

type ReadProgress<'a> = Box<dyn FnMut(&str) -> Option<(f64, f64)> + Send + 'a>;

impl Context {
    /// Runs a `Command` of std or tokio to its end. Each line of its stdout and stderr is logged at
    /// `info`, unless [`Run::progress`] finds progress in it. Its stdin is always empty.
    ///
    /// The program and all that it has started are killed at a cancellation, timeout or shutdown,
    /// when the future is dropped or done, and when the server dies. Inside a
    /// [`shield`](Self::shield) a cancellation waits for it. A process that leaves its process
    /// group, as a daemon does, is out of reach. On Windows only the program itself is killed, and
    /// only by a server that is alive.
    ///
    /// Of each stream the [`Output`] has the first and the last 2 MiB, with a line between them if
    /// anything was cut.
    ///
    /// ```
    /// /// Fetch the repository's remote branches.
    /// #[mcp::tool(open_world, timeout = "10m")]
    /// async fn fetch(ctx: mcp::Context) -> std::io::Result<bool> {
    ///     let mut git = std::process::Command::new("git");
    ///     git.args(["fetch", "--progress"]);
    ///     let percent = |line: &str| {
    ///         line.strip_prefix("Receiving objects:")?.split_once('%')?.0.trim().parse().ok()
    ///     };
    ///     let output = ctx.run(git).progress(|line| percent(line).map(|p| (p, 100.0))).await?;
    ///     Ok(output.status.success())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the program cannot be started, or the request is cancelled. A program that fails is no
    /// error; look at its status.
    pub fn run(&self, command: impl Into<Command>) -> Run<'static> {
        Run { ctx: self.clone(), command: command.into(), progress: Box::new(|_| None) }
    }
}

/// The program of [`Context::run`], which starts when this is awaited.
#[must_use = "the program does not start unless this is awaited"]
pub struct Run<'a> {
    ctx: Context,
    command: Command,
    progress: ReadProgress<'a>,
}

impl Run<'_> {
    /// Asks `read` about each line, which ends in LF or CR. If it gives how much is done and the
    /// total, that is reported and the line is not logged. A value that does not rise is passed over.
    pub fn progress<'a>(self, read: impl FnMut(&str) -> Option<(f64, f64)> + Send + 'a) -> Run<'a> {
        Run { ctx: self.ctx, command: self.command, progress: Box::new(read) }
    }
}

impl<'a> IntoFuture for Run<'a> {
    type Output = io::Result<Output>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { ctx, command, progress } = self;
        Box::pin(async move {
            let follower =
                Follower { ctx, progress: Mutex::new(progress), exited: Flag::default() };
            // Nothing drops a spawned task or a plain `fn`, so the cancellation is watched here.
            tokio::select! {
                biased;
                () = follower.ctx.cancelled(), if !follower.ctx.is_in_shield() => {
                    Err(io::Error::other(Error::cancelled()))
                }
                output = follower.run(command) => output,
            }
        })
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.command.as_std().get_program();
        f.debug_struct("Run").field("program", &program).finish_non_exhaustive()
    }
}

struct Follower<'a> {
    ctx: Context,
    progress: Mutex<ReadProgress<'a>>,
    exited: Flag,
}

impl Follower<'_> {
    async fn run(&self, mut command: Command) -> io::Result<Output> {
        // A `Command` does not tell whether its stdin is inherited, and ours may carry the protocol.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, _tether) =
            spawn_tethered(command.kill_on_drop(true)).await.map_err(|error| {
                let program = command.as_std().get_program();
                io::Error::new(error.kind(), format!("cannot start {program:?}: {error}"))
            })?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            unreachable!("both streams were set to pipes");
        };
        let exit = async { child.wait().await.inspect(|_| self.exited.raise()) };
        let (status, stdout, stderr) =
            tokio::try_join!(exit, self.follow(stdout), self.follow(stderr))?;
        Ok(Output { status, stdout, stderr })
    }

    async fn follow(&self, mut stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
        let (mut chunk, mut line, mut kept) = (vec![0; CHUNK], Line::default(), Kept::default());
        let mut settled = pin!(async {
            self.exited.raised().await;
            tokio::time::sleep(SETTLING).await;
        });
        let mut since_exit = 0;
        while since_exit < LARGEST_PIPE {
            // What is in the pipe goes first, however long a slow client has held up the reading.
            let count = tokio::select! {
                biased;
                count = stream.read(&mut chunk) => count?,
                () = &mut settled => 0,
            };
            if count == 0 {
                break;
            }
            if self.exited.is_raised() {
                since_exit += count;
            }
            kept.push(&chunk[..count]);
            for piece in chunk[..count].split_inclusive(Line::is_end) {
                if let Some(text) = line.push(piece) {
                    self.pass_on(&text).await;
                }
            }
        }
        if let Some(text) = line.end() {
            self.pass_on(&text).await;
        }
        Ok(kept.into_bytes())
    }

    async fn pass_on(&self, line: &str) {
        let progress = (self.progress.lock())(line);
        match progress {
            // Programs redraw a bar that has not moved, and that is no mistake of the handler's.
            Some((done, total)) => _ = self.ctx.advance(done, Some(total), None, true),
            None => self.ctx.info(line).await,
        }
    }
}
