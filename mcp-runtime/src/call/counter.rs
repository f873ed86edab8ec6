//! Progress that is counted up: by several threads, or by the bytes of a reader.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use super::amount::{Amount, Total};
use super::context::Context;
use super::drops::DropReason;
use crate::sync::Mutex;
use crate::wire::notifications;

impl Context {
    /// A count that any thread may add to, and that is reported as progress. `total` may be `None`.
    ///
    /// ```
    /// # let (ctx, files) = (mcp::Context::detached(), ["a.txt", "b.txt"]);
    /// let done = ctx.counter(files.len());
    /// std::thread::scope(|threads| {
    ///     for _file in files {
    ///         threads.spawn(|| done.add(1));
    ///     }
    /// });
    /// ```
    pub fn counter(&self, total: impl Total) -> Counter {
        Counter { ctx: self.clone(), total: total.to_total(), done: Arc::default() }
    }

    /// Wraps a [`Read`], or an [`AsyncRead`] that is `Unpin`, and reports the bytes that are read
    /// from it. `size` may be `None`.
    ///
    /// ```
    /// /// Count the lines of a file.
    /// #[mcp::tool(read_only)]
    /// fn count_lines(path: &std::path::Path, ctx: mcp::Context) -> std::io::Result<usize> {
    ///     let input = ctx.track_reader(std::fs::File::open(path)?, path.metadata()?.len());
    ///     Ok(std::io::read_to_string(input)?.lines().count())
    /// }
    /// ```
    pub fn track_reader<R>(&self, reader: R, size: impl Total) -> TrackReader<R> {
        TrackReader { reader, bytes: self.counter(size) }
    }
}

/// The count of [`Context::counter`]. Its clones add to the same count.
#[derive(Clone, Debug)]
pub struct Counter {
    ctx: Context,
    total: Option<f64>,
    /// Held while it is reported, so that no thread's sum overtakes a smaller one.
    done: Arc<Mutex<f64>>,
}

impl Counter {
    /// Adds to the count. An amount that is negative or not finite is dropped and counted.
    pub fn add(&self, amount: impl Amount) {
        if let Err(reason) = self.count_up(amount.to_f64()) {
            self.ctx.exchange.count_drop(notifications::PROGRESS, reason);
        }
    }

    fn count_up(&self, amount: f64) -> Result<(), DropReason> {
        if !amount.is_finite() || amount < 0.0 {
            return Err(DropReason::IllegalProgress);
        }
        let mut done = self.done.lock();
        *done += amount;
        self.ctx.advance(*done, self.total, None, true)
    }
}

/// The reader of [`Context::track_reader`].
#[derive(Debug)]
pub struct TrackReader<R> {
    reader: R,
    bytes: Counter,
}

impl<R> TrackReader<R> {
    /// Gives the reader back.
    pub fn into_inner(self) -> R {
        self.reader
    }
}

impl<R: Read> Read for TrackReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|count| self.bytes.add(*count))
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for TrackReader<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        self.bytes.add(buffer.filled().len().saturating_sub(before));
        Poll::Ready(Ok(()))
    }
}
