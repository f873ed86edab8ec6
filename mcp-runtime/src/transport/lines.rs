//! Splits a byte stream into messages, one to a line, without buffering an oversized one.

use crate::call::{Outbox, Responder};
use crate::error::{Error, code};
use crate::jsonrpc::{self, Message};
use crate::server::{Connection, Execution};

/// What a pipe holds, and so the most that one read brings.
const CHUNK: usize = 64 << 10;
/// The buffer is let go once it has grown past this.
const LARGEST_KEPT: usize = 4 << 20;
/// How far from the end of an oversized line its id is looked for.
const TAIL: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) enum Line<'a> {
    Whole(&'a [u8]),
    /// The start of a line that is over the limit, and its id if that came last. The rest is skipped.
    TooLong(&'a [u8]),
}

#[derive(PartialEq)]
enum Skipping {
    Nothing,
    /// Of a line that has been reported.
    Rest,
    /// Of a line that is reported at its end, where the TypeScript SDK puts the id.
    ToId,
}

pub(crate) struct Lines {
    buffer: Vec<u8>,
    /// `start..end` is unread, and `start..scanned` is known to hold no line break.
    start: usize,
    scanned: usize,
    end: usize,
    limit: usize,
    skipping: Skipping,
    /// The start of the latest line that was over the limit.
    opening: Vec<u8>,
    has_ended: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            scanned: 0,
            end: 0,
            limit,
            skipping: Skipping::Nothing,
            opening: Vec::new(),
            has_ended: false,
        }
    }

    /// Where the next read should go. It is always of the same size.
    pub fn spare(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.end, self.scanned, self.start) =
                (self.end - self.start, self.scanned - self.start, 0);
        }
        if self.buffer.len() > LARGEST_KEPT && self.end < CHUNK {
            self.buffer.truncate(CHUNK);
            self.buffer.shrink_to_fit();
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        &mut self.buffer[self.end..self.end + CHUNK]
    }

    /// Notes how many bytes a read brought. None means the end, which also ends the last line.
    pub fn filled(&mut self, count: usize) {
        self.end += count;
        self.has_ended = count == 0;
    }

    /// How many bytes were read that `next` has not yet passed.
    pub fn backlog(&self) -> usize {
        self.end - self.start
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn next(&mut self) -> Option<Line<'_>> {
        while self.start < self.end {
            let start = self.start;
            let found = memchr::memchr(b'\n', &self.buffer[self.scanned..self.end])
                .map(|at| self.scanned + at);
            let end = found.unwrap_or(self.end);
            // A carriage return belongs to the line break, which may be yet to come.
            let is_too_long =
                end - start - usize::from(self.buffer[start..end].ends_with(b"\r")) > self.limit;
            let is_complete = found.is_some() || self.has_ended;
            if is_too_long || self.skipping != Skipping::Nothing {
                if self.skip(end, is_complete) {
                    return Some(Line::TooLong(&self.opening));
                }
                if is_complete {
                    continue;
                }
            }
            if !is_complete {
                self.scanned = end;
                return None;
            }
            self.pass(end);
            let start = start
                + if self.buffer[start..end].starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
            if !self.buffer[start..end].trim_ascii().is_empty() {
                return Some(Line::Whole(&self.buffer[start..end]));
            }
        }
        None
    }

    /// Moves on to the line after the one that ends at `end`.
    fn pass(&mut self, end: usize) {
        self.start = self.end.min(end + 1);
        self.scanned = self.start;
    }

    /// Lets go of an oversized line as far as `end`. Returns whether it is time to report it.
    fn skip(&mut self, end: usize, is_complete: bool) -> bool {
        let mut is_due = false;
        if self.skipping == Skipping::Nothing {
            self.opening = self.buffer[self.start..end.min(self.start + CHUNK)].to_vec();
            is_due = !jsonrpc::id_may_follow(&self.opening);
            self.skipping = if is_due { Skipping::Rest } else { Skipping::ToId };
        }
        (self.start, self.scanned) = (self.start.max(end.saturating_sub(TAIL)), end);
        if is_complete {
            if std::mem::replace(&mut self.skipping, Skipping::Nothing) == Skipping::ToId {
                jsonrpc::put_id_first(&mut self.opening, &self.buffer[self.start..end]);
                is_due = true;
            }
            self.pass(end);
        }
        is_due
    }
}

pub(crate) fn too_long(limit: usize) -> Error {
    Error::coded(
        code::INVALID_REQUEST,
        format!("the message is over the `max_message_size` of {limit} bytes"),
    )
}

impl Connection {
    pub(super) fn receive_line(
        &self,
        line: Line<'_>,
        outbox: &std::sync::Arc<Outbox>,
        executions: &mut Vec<Execution>,
    ) {
        let responder = Responder::new(outbox.clone());
        match line {
            Line::Whole(bytes) => self.receive(bytes, responder, executions),
            Line::TooLong(start) => {
                let refused =
                    Message::refused(start, too_long(self.running.config.limits.message_size));
                executions.extend(self.receive_one(refused, 0, responder));
            }
        }
    }
}
