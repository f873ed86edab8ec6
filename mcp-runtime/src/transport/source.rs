//! A blocking input that can also be read while waiting for something else.

use std::fs::File;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::oneshot;

type Chunk = io::Result<Vec<u8>>;

/// Every read must offer the same amount of space, because one may finish what another began.
pub(super) struct Source {
    file: Arc<File>,
    /// An async read. It has a thread of its own, because a runtime that is dropped waits for its pool.
    begun: Option<oneshot::Receiver<Chunk>>,
}

impl Source {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), begun: None }
    }

    pub fn read_blocking(&mut self, space: &mut [u8]) -> io::Result<usize> {
        match self.begun.take() {
            Some(begun) => begun.blocking_recv().map_err(io::Error::other)??.as_slice().read(space),
            None => read(&self.file, space),
        }
    }

    fn begin(&self, size: usize) -> io::Result<oneshot::Receiver<Chunk>> {
        let (file, (sender, begun)) = (self.file.clone(), oneshot::channel());
        thread::Builder::new().name("mcp-read-ahead".into()).spawn(move || {
            let mut space = vec![0; size];
            let _ = sender.send(read(&file, &mut space).map(|count| space[..count].to_vec()));
        })?;
        Ok(begun)
    }
}

impl AsyncRead for Source {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let begun = self.begun.take().map_or_else(|| self.begin(space.remaining()), Ok)?;
        let chunk = ready!(Pin::new(self.begun.insert(begun)).poll(cx));
        self.begun = None;
        space.put_slice(&chunk.map_err(io::Error::other)??);
        Poll::Ready(Ok(()))
    }
}

fn read(mut file: &File, space: &mut [u8]) -> io::Result<usize> {
    loop {
        match file.read(space) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
