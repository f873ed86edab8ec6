//! The queue of bytes that a transport has yet to write: one line of JSON for each message.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::Origin;
use super::signal::{share_worker, until};
use crate::sync::Mutex;
use crate::{Error, RequestId, Revision, wire};

/// A buffer is let go once it has grown past this, so that one huge message is not paid for for ever.
const LARGEST_KEPT: usize = 4 << 20;
/// Moving a response costs the encoding thread its buffer, which only a long one is worth.
const LONGEST_COPIED: usize = 64 << 10;

/// Lends this thread's buffer. Messages are encoded there, so that no user code runs under a lock.
pub(crate) fn with_buffer<T>(encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
    buffer.clear();
    let output = encode(&mut buffer);
    if buffer.capacity() <= LARGEST_KEPT {
        let _ = BUFFER.try_with(|slot| slot.set(buffer));
    }
    output
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    Ordinary,
    /// May use a reserve beyond the limit, so that a flood of chatter never costs a warning.
    Important,
    /// Never refused. There are only a few of these for each request in flight.
    Essential,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refused {
    Full,
    Closed,
}

pub(crate) struct Outbox {
    queue: Mutex<Queue>,
    limit: usize,
    /// It carries one request's messages, and closes after the response.
    single_use: bool,
    room: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// Bytes that the writer has taken and not yet written.
    in_transit: usize,
    closed: bool,
    /// Someone has promised to write soon, so the writer need not be woken.
    corked: bool,
    /// A sender waits for room.
    awaited: bool,
    writer: Option<Waker>,
    refuses_notifications: bool,
    was_rejected: bool,
    /// Whether anything but a response was ever queued.
    streams: bool,
    /// The code of the last response, if that was an error.
    error_code: Option<i64>,
}

impl Outbox {
    /// For a connection.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), limit, single_use: false, room: Notify::new() })
    }

    /// Queues a notification or a request.
    pub fn push(&self, message: &[u8], urgency: Urgency) -> Result<(), Refused> {
        let limit = match urgency {
            Urgency::Ordinary => self.limit,
            Urgency::Important => self.limit.saturating_add((self.limit / 4).max(64 << 10)),
            Urgency::Essential => usize::MAX,
        };
        let mut queue = self.queue.lock();
        if queue.closed || queue.refuses_notifications {
            return Err(Refused::Closed);
        }
        if queue.bytes.len() + queue.in_transit >= limit {
            return Err(Refused::Full);
        }
        queue.streams = true;
        let writer = queue.append(message);
        drop(queue);
        if let Some(writer) = writer {
            writer.wake();
            share_worker();
        }
        Ok(())
    }

    /// Queues a notification, waiting for room if need be.
    pub async fn send(&self, message: &[u8]) -> Result<(), Refused> {
        loop {
            match self.push(message, Urgency::Ordinary) {
                Err(Refused::Full) => self.room().await,
                outcome => return outcome,
            }
        }
    }

    /// A long one is moved rather than copied if it can be, which leaves `message` empty.
    fn push_response(&self, message: &mut Vec<u8>, error_code: Option<i64>) {
        let mut queue = self.queue.lock();
        if !queue.closed {
            (queue.closed, queue.error_code) = (self.single_use, error_code);
            if queue.bytes.is_empty() && message.len() > LONGEST_COPIED {
                std::mem::swap(&mut queue.bytes, message);
            }
            let writer = queue.append(message);
            drop(queue);
            writer.into_iter().for_each(Waker::wake);
        }
    }

    pub fn has_room(&self) -> bool {
        let mut queue = self.queue.lock();
        let has_room = queue.closed || queue.bytes.len() + queue.in_transit < self.limit;
        queue.awaited |= !has_room;
        has_room
    }

    pub async fn room(&self) {
        until(&self.room, || self.has_room()).await;
    }

    /// Accepts nothing more. What is queued can still be taken.
    pub fn close(&self) {
        let mut queue = self.queue.lock();
        queue.closed = true;
        let (writer, awaited) = (queue.writer.take(), queue.awaited);
        drop(queue);
        writer.into_iter().for_each(Waker::wake);
        if awaited {
            self.room.notify_waiters();
        }
    }

    /// Closes, and forgets what is queued, because nobody is there to read it.
    pub fn abandon(&self) {
        self.close();
        self.queue.lock().bytes = Vec::new();
    }

    pub fn cork(&self) {
        self.queue.lock().corked = true;
    }

    pub fn uncork(&self) {
        let mut queue = self.queue.lock();
        queue.corked = false;
        let writer = if queue.bytes.is_empty() { None } else { queue.writer.take() };
        drop(queue);
        writer.into_iter().for_each(Waker::wake);
    }

    /// Ready with `true` when there is something to take, and with `false` when there never will be.
    pub fn poll_filled(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut queue = self.queue.lock();
        if queue.bytes.is_empty() && !queue.closed {
            queue.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(!queue.bytes.is_empty())
    }

    /// Swaps the queued bytes into `batch`. They count as queued until [`Self::written`].
    pub fn take(&self, batch: &mut Vec<u8>) {
        batch.clear();
        let mut queue = self.queue.lock();
        std::mem::swap(&mut queue.bytes, batch);
        queue.in_transit = batch.len();
    }

    pub fn written(&self, batch: &mut Vec<u8>) {
        if batch.capacity() > LARGEST_KEPT {
            *batch = Vec::new();
        }
        let mut queue = self.queue.lock();
        queue.in_transit = 0;
        if std::mem::take(&mut queue.awaited) {
            drop(queue);
            self.room.notify_waiters();
        }
    }
}

/// The outboxes of HTTP responses.
#[cfg(feature = "http")]
impl Outbox {
    /// For one request. `can_stream` is false if the client takes nothing but the response.
    pub fn single_use(limit: usize, can_stream: bool) -> Arc<Self> {
        let queue = Mutex::new(Queue { refuses_notifications: !can_stream, ..Queue::default() });
        Arc::new(Self { queue, limit, single_use: true, room: Notify::new() })
    }

    /// If it holds a response and nothing else, that response's error code, and whether the
    /// message was rejected for its form.
    pub fn lone_response(&self) -> Option<(Option<i64>, bool)> {
        let queue = self.queue.lock();
        (!queue.streams && !queue.bytes.is_empty())
            .then_some((queue.error_code, queue.was_rejected))
    }
}

impl Queue {
    /// Returns the writer if it should be woken, which is better done outside the lock.
    fn append(&mut self, message: &[u8]) -> Option<Waker> {
        self.bytes.reserve(message.len() + 1);
        self.bytes.extend_from_slice(message);
        self.bytes.push(b'\n');
        if self.corked { None } else { self.writer.take() }
    }
}

/// The right to send one response.
pub(crate) struct Responder {
    outbox: Arc<Outbox>,
    batch: Option<Arc<Batch>>,
    pub origin: Origin,
}

/// The responses to a batch, which leave as one array when the last of its requests has ended.
struct Batch {
    array: Mutex<Vec<u8>>,
    responder: Responder,
}

impl Responder {
    pub fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, batch: None, origin: Origin::default() }
    }

    pub fn outbox(&self) -> &Arc<Outbox> {
        &self.outbox
    }

    pub fn is_in_batch(&self) -> bool {
        self.batch.is_some()
    }

    /// Responders for the members of a batch.
    pub fn split(self) -> impl Iterator<Item = Self> {
        let (outbox, origin) = (self.outbox.clone(), self.origin.clone());
        let batch = Some(Arc::new(Batch { array: Mutex::default(), responder: self }));
        std::iter::repeat_with(move || Self {
            outbox: outbox.clone(),
            batch: batch.clone(),
            origin: origin.clone(),
        })
    }

    pub fn send(self, response: &mut Vec<u8>, error_code: Option<i64>) {
        let Some(batch) = &self.batch else {
            return self.outbox.push_response(response, error_code);
        };
        let mut array = batch.array.lock();
        let separator = if array.is_empty() { b'[' } else { b',' };
        array.push(separator);
        array.extend_from_slice(response);
    }

    /// Refuses a message for its form, which HTTP shows in the status too.
    pub fn reject(self, revision: Option<Revision>, id: Option<&RequestId>, error: &Error) {
        self.outbox.queue.lock().was_rejected = self.batch.is_none();
        self.refuse(revision, id, error);
    }

    pub fn refuse(self, revision: Option<Revision>, id: Option<&RequestId>, error: &Error) {
        with_buffer(|out| {
            let code = wire::write_error(out, revision, id, error);
            self.send(out, Some(code));
        });
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if self.outbox.single_use && self.batch.is_none() {
            self.outbox.close();
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let mut array = self.array.lock();
        if !array.is_empty() {
            array.push(b']');
            self.responder.outbox.push_response(&mut array, None);
        }
    }
}
