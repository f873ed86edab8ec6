//! Passes the input from a reader that is held up to a new one, so that there is always exactly one.

use std::sync::PoisonError;
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};

#[cfg(test)]
use loom::sync::{Mutex, MutexGuard};

/// Where the reader leaves the input while it does something that may take long.
pub(super) struct Handover<T>(Mutex<State<T>>);

struct State<T> {
    place: Place<T>,
    /// How often the input was taken over, which tells the current reader from those before it.
    takeovers: u64,
}

enum Place<T> {
    WithReader,
    SetDown(T),
    Closed,
}

impl<T> Handover<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { place: Place::WithReader, takeovers: 0 }))
    }

    /// Does `work` with the input set down, and gives the input back unless it was taken over
    /// meanwhile. After [`Self::close`] no work begins, and nothing is given back.
    pub fn set_down_during(&self, input: T, work: impl FnOnce()) -> Option<T> {
        let takeovers = {
            let mut state = self.lock();
            if matches!(state.place, Place::Closed) {
                return None;
            }
            state.place = Place::SetDown(input);
            state.takeovers
        };
        work();
        // A reader that was replaced must leave what its successor has set down. It would carry on
        // from its own place in the loop, and wait for more input with lines still unread.
        let mut state = self.lock();
        if state.takeovers == takeovers { state.pick_up() } else { None }
    }

    /// Takes the input for a new reader, if it is set down.
    pub fn take_over(&self) -> Option<T> {
        let mut state = self.lock();
        let input = state.pick_up()?;
        state.takeovers += 1;
        Some(input)
    }

    pub fn close(&self) {
        self.lock().place = Place::Closed;
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> State<T> {
    fn pick_up(&mut self) -> Option<T> {
        match std::mem::replace(&mut self.place, Place::WithReader) {
            Place::SetDown(input) => Some(input),
            other => {
                self.place = other;
                None
            }
        }
    }
}

/// loom runs each of these under every order in which its threads can take the lock.
#[cfg(test)]
mod tests {
    use std::ops::Range;

    use loom::sync::Arc;
    use loom::thread;

    use super::Handover;

    /// Returns the lines that this reader worked on, and whether it reached the end of input.
    fn read(handover: &Handover<Range<u8>>, mut lines: Range<u8>) -> (Vec<u8>, bool) {
        let mut worked_on = Vec::new();
        while let Some(line) = lines.next() {
            let left = lines.clone();
            match handover.set_down_during(lines, || worked_on.push(line)) {
                Some(returned) => lines = returned,
                None => return (worked_on, false),
            }
            assert_eq!(lines, left, "it picked up what another reader had set down");
        }
        (worked_on, true)
    }

    fn take_over(handover: &Arc<Handover<Range<u8>>>) -> thread::JoinHandle<(Vec<u8>, bool)> {
        let handover = handover.clone();
        thread::spawn(move || {
            handover.take_over().map(|lines| read(&handover, lines)).unwrap_or_default()
        })
    }

    #[test]
    fn each_line_is_read_once_and_one_reader_reaches_the_end() {
        loom::model(|| {
            let handover = Arc::new(Handover::new());
            let successors = [take_over(&handover), take_over(&handover)];
            let mut readers = vec![read(&handover, 0..3)];
            readers.extend(successors.map(|successor| successor.join().unwrap()));
            assert_eq!(readers.iter().filter(|(_, has_ended)| *has_ended).count(), 1);
            let mut lines: Vec<_> = readers.into_iter().flat_map(|(lines, _)| lines).collect();
            lines.sort_unstable();
            assert_eq!(lines, [0, 1, 2]);
        });
    }

    #[test]
    fn no_reader_reopens_it_once_it_is_closed() {
        loom::model(|| {
            let handover = Arc::new(Handover::new());
            let (successor, shared) = (take_over(&handover), handover.clone());
            let reader = thread::spawn(move || read(&shared, 0..2));
            handover.close();
            assert_eq!(handover.take_over(), None);
            reader.join().unwrap();
            successor.join().unwrap();
            assert_eq!(read(&handover, 0..1), (vec![], false));
        });
    }
}
