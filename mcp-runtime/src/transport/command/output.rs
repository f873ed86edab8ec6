//! Takes in a program's output, however much there is: as lines, and as bytes to keep.

use std::collections::VecDeque;

/// The most of one line that is logged or asked about progress.
const LONGEST_LINE: usize = 4096;
/// What is kept of the start of a stream, and again of its end, where errors usually are.
const KEPT: usize = 2 << 20;

/// A line that has not ended yet.
#[derive(Default)]
pub(super) struct Line {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Line {
    /// A CR ends a line too, since that is how a program redraws its bar.
    pub fn is_end(byte: &u8) -> bool {
        matches!(byte, b'\n' | b'\r')
    }

    /// Adds bytes of which only the last may be an end. Returns the line if it is.
    pub fn push(&mut self, piece: &[u8]) -> Option<String> {
        let has_ended = piece.last().is_some_and(Self::is_end);
        let text = &piece[..piece.len() - usize::from(has_ended)];
        let fitting = text.len().min(LONGEST_LINE - self.bytes.len());
        self.bytes.extend_from_slice(&text[..fitting]);
        self.is_cut |= fitting < text.len();
        if has_ended { self.end() } else { None }
    }

    /// Returns the line unless it is blank, as between CR and LF or where a bar is wiped.
    pub fn end(&mut self) -> Option<String> {
        let mut line = String::from_utf8_lossy(self.bytes.trim_ascii_end()).into_owned();
        self.bytes.clear();
        if std::mem::take(&mut self.is_cut) {
            line.push('…');
        }
        (!line.is_empty()).then_some(line)
    }
}

/// The start and the end of a stream.
#[derive(Default)]
pub(super) struct Kept {
    start: Vec<u8>,
    end: VecDeque<u8>,
    cut: u64,
}

impl Kept {
    pub fn push(&mut self, bytes: &[u8]) {
        let (early, late) = bytes.split_at(bytes.len().min(KEPT - self.start.len()));
        self.start.extend_from_slice(early);
        self.end.extend(late);
        let excess = self.end.len().saturating_sub(KEPT);
        self.end.drain(..excess);
        self.cut += excess as u64;
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = self.start;
        if self.cut > 0 {
            bytes.extend(format!("\n[{} bytes were cut here]\n", self.cut).as_bytes());
        }
        bytes.extend(self.end);
        bytes
    }
}
