//! A client's link over a pair of byte streams, and to a server in memory.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::io::{Stream, write_out};
use super::lines::{Line, Lines, too_long};
use crate::call::{BoxFuture, Flag, Limits, Outbox, race};
use crate::client::{Inbox, Link, LinkError, Outgoing};
use crate::server::RunningServer;
use crate::{Client, ClientBuilder, Error, Server};

pub(super) struct Pipe {
    outbox: Arc<Outbox>,
    /// Raised by whoever looks after the other end, when that is gone.
    pub finished: Flag,
}

impl Pipe {
    pub fn writing_to(writer: impl AsyncWrite + Send + 'static) -> Arc<Self> {
        let outbox = Outbox::new(Limits::default().queued_output);
        let written = outbox.clone();
        tokio::spawn(async move {
            // The reading side learns why the server is gone, and fails the requests with that.
            let _ = write_out(&written, writer).await;
            written.abandon();
        });
        Arc::new(Self { outbox, finished: Flag::default() })
    }
}

impl Link for Pipe {
    fn send(self: Arc<Self>, message: Outgoing) -> BoxFuture<Result<(), LinkError>> {
        Box::pin(async move {
            match self.outbox.send(&message.body).await {
                Err(_) if message.id.is_none() => {
                    Err(Error::connection("the server's input is closed").into())
                }
                _ => Ok(()),
            }
        })
    }

    fn close(self: Arc<Self>) -> BoxFuture<()> {
        self.outbox.close();
        Box::pin(async move { self.finished.raised().await })
    }
}

/// Hands each line of a stream to `take`.
pub(super) async fn read_lines(
    reader: impl AsyncRead,
    limit: usize,
    mut take: impl FnMut(Line<'_>),
) -> io::Result<()> {
    let (mut reader, mut lines) = (pin!(reader), Lines::new(limit));
    while !lines.has_ended() {
        let count = reader.read(lines.spare()).await?;
        lines.filled(count);
        while let Some(line) = lines.next() {
            take(line);
        }
    }
    Ok(())
}

pub(super) async fn read_into(inbox: &Arc<Inbox>, reader: impl AsyncRead) -> io::Result<()> {
    let limit = inbox.settings.max_message_size;
    read_lines(reader, limit, |line| match line {
        Line::Whole(bytes) => inbox.receive(bytes, None),
        Line::TooLong(start) => inbox.unreadable(start, &too_long(limit)),
    })
    .await
}

impl ClientBuilder {
    /// Connects to a server that sends a JSON message on each line of `reader`.
    ///
    /// # Errors
    /// If the server does not answer, or speaks no revision that this client does.
    pub async fn connect_io(
        self,
        reader: impl AsyncRead + Send + 'static,
        writer: impl AsyncWrite + Send + 'static,
    ) -> Result<Client, Error> {
        let (inbox, pipe) = (Inbox::new(&self), Pipe::writing_to(writer));
        let (filled, link) = (inbox.clone(), pipe.clone());
        tokio::spawn(async move {
            let cause =
                race(read_into(&filled, reader), filled.ended.raised()).await.and_then(Result::err);
            let cause = cause.map(|error| format!(": {error}")).unwrap_or_default();
            filled.fail(Error::connection(format!("the server has closed the connection{cause}")));
            link.finished.raise();
        });
        Client::open(self, inbox, pipe).await
    }

    /// Runs a server in this process, and connects to it through memory.
    ///
    /// # Errors
    /// If the server's set-up is wrong.
    pub async fn connect_server(self, server: Server) -> Result<Client, Error> {
        let (near, far) = tokio::io::duplex(64 << 10);
        let (reader, writer) = tokio::io::split(far);
        tokio::spawn(Stream::new(RunningServer::start(server)?).serve(reader, writer));
        let (reader, writer) = tokio::io::split(near);
        self.connect_io(reader, writer).await
    }
}
