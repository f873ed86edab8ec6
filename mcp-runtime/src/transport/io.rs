//! Serves one client on any pair of async byte streams.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::lines::Lines;
use crate::call::{Flag, Outbox, race};
use crate::server::{Connection, RunningServer};
use crate::sync::Mutex;
use crate::{Error, Server};

/// One client on a byte stream, from its first message to the last byte of output.
pub(super) struct Stream {
    pub connection: Connection,
    pub outbox: Arc<Outbox>,
    input_ended: Flag,
    output_ended: Flag,
    failure: Mutex<Option<io::Error>>,
}

impl Stream {
    pub fn new(running: Arc<RunningServer>) -> Self {
        let outbox = Outbox::new(running.config.limits.queued_output);
        let (input_ended, output_ended, failure) = Default::default();
        Self {
            connection: Connection::on_stream(running, outbox.clone()),
            outbox,
            input_ended,
            output_ended,
            failure,
        }
    }

    pub fn lines(&self) -> Lines {
        Lines::new(self.connection.running.config.limits.message_size)
    }

    pub fn end_input(&self, outcome: io::Result<()>) {
        self.note(outcome);
        self.connection.session.close_input();
        self.input_ended.raise();
    }

    /// Nothing that is still running could be answered, so it is cancelled.
    pub fn end_output(&self, outcome: io::Result<()>) {
        self.note(outcome);
        self.outbox.abandon();
        self.connection.end();
        self.input_ended.raise();
        self.output_ended.raise();
    }

    /// A client that hangs up is no failure of the server's.
    fn note(&self, outcome: io::Result<()>) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        if let Some(error) =
            outcome.err().filter(|error| ![BrokenPipe, ConnectionReset].contains(&error.kind()))
        {
            self.failure.lock().get_or_insert(error);
        }
    }

    /// Waits for a reason to stop, then drains the requests and the output.
    pub async fn until_drained(&self, signal: impl Future) -> Result<(), Error> {
        let running = &self.connection.running;
        race(self.input_ended.raised(), race(signal, running.state.shutdown.raised())).await;
        running.drain().await;
        self.outbox.close();
        let patience = running.config.limits.drain_period.max(std::time::Duration::from_secs(1));
        if tokio::time::timeout(patience, self.output_ended.raised()).await.is_err() {
            tracing::warn!("gave up on output that the client does not read");
        }
        self.failure.lock().take().map_or(Ok(()), |error| Err(Error::connection(error)))
    }

    async fn read_from(&self, reader: impl AsyncRead) -> io::Result<()> {
        let (mut reader, mut lines, mut executions) = (pin!(reader), self.lines(), Vec::new());
        while !lines.has_ended() {
            let count = reader.read(lines.spare()).await?;
            lines.filled(count);
            while let Some(line) = lines.next() {
                self.connection.receive_line(line, &self.outbox, &mut executions);
                executions.drain(..).for_each(|execution| self.connection.running.spawn(execution));
                self.outbox.room().await;
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }
}

/// Writes what an outbox is given until it is closed.
pub(crate) async fn write_out(outbox: &Outbox, writer: impl AsyncWrite) -> io::Result<()> {
    let (mut writer, mut batch) = (pin!(writer), Vec::new());
    while poll_fn(|cx| outbox.poll_filled(cx)).await {
        outbox.take(&mut batch);
        writer.write_all(&batch).await?;
        writer.flush().await?;
        outbox.written(&mut batch);
    }
    writer.shutdown().await
}

impl Server {
    /// Serves one client that sends a JSON message on each line of `reader`, in the caller's runtime.
    ///
    /// It returns when the input has ended, or [`ServerHandle::shutdown`](crate::ServerHandle::shutdown)
    /// was called, and the running requests have had their drain period. Dropping the future cancels them.
    ///
    /// # Errors
    /// If the set-up is wrong, or reading or writing fails for another reason than a hang-up.
    pub async fn serve_io(
        self,
        reader: impl AsyncRead,
        writer: impl AsyncWrite,
    ) -> Result<(), Error> {
        Stream::new(RunningServer::start(self)?).serve(reader, writer).await
    }
}

impl Stream {
    pub async fn serve(self, reader: impl AsyncRead, writer: impl AsyncWrite) -> Result<(), Error> {
        let reading = async {
            self.end_input(self.read_from(reader).await);
            std::future::pending::<()>().await;
        };
        let writing = async {
            self.end_output(write_out(&self.outbox, writer).await);
            std::future::pending::<()>().await;
        };
        race(self.until_drained(std::future::pending::<()>()), race(reading, writing))
            .await
            .unwrap_or(Ok(()))
    }
}
