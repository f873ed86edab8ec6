//! A client's transport to a server that it starts as a child process.

use std::collections::VecDeque;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::lines::Line;
use super::pipe::{Pipe, read_lines, read_messages};
use super::platform::ProcessGroup;
use crate::client::transport::{EventSink, Transport, TransportEvent};
use crate::client::{Client, ClientBuilder, ClientConfig};
use crate::error::{Error, ErrorKind};
use crate::model::Revision;
use crate::sync::Mutex;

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
            let (outcome, pipe) = start(self.config.clone(), &mut command).await?;
            let Err(error) = &outcome else { return outcome };
            pipe.close().await;
            let may_be_legacy = matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut);
            if !may_be_legacy || self.config.revision.replace(Revision::NEWEST_LEGACY).is_some() {
                return outcome;
            }
        }
    }
}

/// Fails if no process starts. Otherwise gives the outcome of the handshake, and the pipe to it.
async fn start(
    config: ClientConfig,
    command: &mut Command,
) -> Result<(Result<Client, Error>, Arc<Pipe>), Error> {
    let (mut child, group) = ProcessGroup::spawn(command).map_err(|error| {
        Error::connection(format!("cannot start {:?}: {error}", command.as_std().get_program()))
    })?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three streams were set to pipes");
    };
    let (pipe, limit) = (Pipe::writing_to(stdin), config.max_message_size);
    let opening = Client::open(config, pipe.clone(), |events| {
        tokio::spawn(supervise(child, group, (stdout, stderr), limit, events, pipe.clone()));
    });
    Ok((opening.await, pipe))
}

/// Emits each line of stderr, an overlong one by its start, and keeps the last few.
async fn read_stderr(
    stderr: ChildStderr,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    events: Arc<dyn EventSink>,
) -> std::io::Result<()> {
    read_lines(stderr, LONGEST_LINE, |line| {
        let (Line::Whole(bytes) | Line::TooLong(bytes)) = line else { return };
        let start = &bytes[..bytes.len().min(LONGEST_LINE)];
        let line = String::from_utf8_lossy(start).trim_end().to_owned();
        let mut kept = last_lines.lock();
        kept.push_back(line.clone());
        if kept.len() > LAST_LINES {
            kept.pop_front();
        }
        events.emit(TransportEvent::Stderr(line));
    })
    .await
}

/// Reads the child's outputs until either side ends the connection, then makes sure that it is gone.
async fn supervise(
    mut child: Child,
    group: ProcessGroup,
    (stdout, stderr): (ChildStdout, ChildStderr),
    limit: usize,
    events: Arc<dyn EventSink>,
    pipe: Arc<Pipe>,
) {
    let last_lines = Arc::new(Mutex::new(VecDeque::new()));
    let (mut output, mut errors, sink) = (JoinSet::new(), JoinSet::new(), events.clone());
    output.spawn(async move { read_messages(stdout, limit, &*sink).await });
    errors.spawn(read_stderr(stderr, last_lines.clone(), events.clone()));

    let has_server_ended = tokio::select! {
        biased;
        _ = child.wait() => true,
        _ = output.join_next() => true,
        () = pipe.closing.raised() => false,
    };
    if has_server_ended {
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
        events.emit(TransportEvent::Closed(Error::connection(message)));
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
