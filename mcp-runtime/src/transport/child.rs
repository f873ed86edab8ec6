//! A client's link to a server that it starts as a child process.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::time::timeout;

use super::lines::Line;
use super::pipe::{Pipe, read_into, read_lines};
use super::platform::ProcessGroup;
use crate::call::race;
use crate::client::{Inbox, Link};
use crate::sync::Mutex;
use crate::{Client, ClientBuilder, Error, ErrorKind, Revision};

/// How long a child gets to exit after its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// A child's exit and the ends of its two outputs are seen in any order, within about this time.
const SETTLING: Duration = Duration::from_millis(250);
const LAST_LINES: usize = 20;
const LONGEST_LINE: usize = 4096;

impl ClientBuilder {
    /// Starts a server, from a `Command` of std or tokio, and connects to its stdin and stdout.
    ///
    /// A legacy server that dies of the first probe is started again. When the client ends, the
    /// child's input is closed; if it has not gone after 2 s its process group gets SIGTERM, and
    /// 2 s later SIGKILL.
    ///
    /// # Errors
    /// If it cannot be started, or exits. The message has its status and its last lines of stderr.
    pub async fn connect_stdio(mut self, command: impl Into<Command>) -> Result<Client, Error> {
        let mut command = command.into();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        loop {
            let (inbox, pipe) = start(&self, &mut command)?;
            let outcome = Client::open(self.clone(), inbox, pipe.clone()).await;
            let Err(error) = &outcome else { return outcome };
            pipe.close().await;
            let may_be_legacy = matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut);
            if !may_be_legacy || self.revision.replace(Revision::NEWEST_LEGACY).is_some() {
                return outcome;
            }
        }
    }
}

fn start(builder: &ClientBuilder, command: &mut Command) -> Result<(Arc<Inbox>, Arc<Pipe>), Error> {
    let (mut child, group) = ProcessGroup::spawn(command).map_err(|error| {
        Error::connection(format!("cannot start {:?}: {error}", command.as_std().get_program()))
    })?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three streams were set to pipes");
    };
    let (inbox, pipe) = (Inbox::new(builder), Pipe::writing_to(stdin));
    tokio::spawn(supervise(child, group, (stdout, stderr), inbox.clone(), pipe.clone()));
    Ok((inbox, pipe))
}

async fn supervise(
    mut child: Child,
    group: ProcessGroup,
    (stdout, stderr): (ChildStdout, ChildStderr),
    inbox: Arc<Inbox>,
    pipe: Arc<Pipe>,
) {
    let last_lines = Arc::new(Mutex::new(VecDeque::new()));
    let (mut output, mut errors) = (tokio::task::JoinSet::new(), tokio::task::JoinSet::new());
    let (filled, told, kept) = (inbox.clone(), inbox.clone(), last_lines.clone());
    output.spawn(async move { read_into(&filled, stdout).await });
    errors.spawn(read_lines(
        stderr,
        LONGEST_LINE,
        move |(Line::Whole(bytes) | Line::TooLong(bytes))| {
            let line = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_LINE)])
                .trim_end()
                .to_owned();
            let mut kept = kept.lock();
            kept.push_back(line.clone());
            if kept.len() > LAST_LINES {
                kept.pop_front();
            }
            told.stderr(line);
        },
    ));

    if race(race(child.wait(), output.join_next()), inbox.ended.raised()).await.is_some() {
        let _ = timeout(SETTLING, async {
            (output.join_next().await, errors.join_next().await, child.wait().await)
        })
        .await;
        let mut message = match child.try_wait() {
            Ok(Some(status)) => format!("the server has ended ({status})"),
            _ => "the server has closed its output".to_owned(),
        };
        let lines = Vec::from(last_lines.lock().clone());
        if !lines.is_empty() {
            message += &format!("; its stderr ended with:\n{}", lines.join("\n"));
        }
        inbox.fail(Error::connection(message));
    }
    drop(pipe.clone().close());
    if timeout(GRACE, child.wait()).await.is_err() {
        group.terminate();
        // A shell dies of that at once. The server under it holds the output open until it is done.
        let _ = timeout(GRACE, async { (child.wait().await, output.join_next().await) }).await;
    }
    drop(group);
    let _ = child.kill().await;
    let _ = timeout(SETTLING, errors.join_next()).await;
    pipe.finished.raise();
}
