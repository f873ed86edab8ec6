//! Notices from another thread that a stretch of work has gone on for long.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

/// A stall is noticed after one to two of these.
const TICK: Duration = Duration::from_millis(5);
/// After this many ticks without work the thread sleeps, so that an idle server uses no CPU.
const QUIET_TICKS: u32 = 20;

/// Marking work costs two atomic additions, and no system call unless the server was idle.
pub(crate) struct Watchdog {
    marks: Arc<Marks>,
    thread: Thread,
}

#[derive(Default)]
struct Marks {
    begun: AtomicU64,
    ended: AtomicU64,
    is_asleep: AtomicBool,
    is_retired: AtomicBool,
}

impl Watchdog {
    /// `on_stall` runs at each tick during which work was under way and none began.
    pub fn start(on_stall: impl Fn() + Send + 'static) -> io::Result<Self> {
        let marks = Arc::new(Marks::default());
        let watched = marks.clone();
        let thread = thread::Builder::new()
            .name("mcp-watchdog".into())
            .spawn(move || watched.watch(&on_stall))?;
        Ok(Self { marks, thread: thread.thread().clone() })
    }

    pub fn begin(&self) {
        self.marks.begun.fetch_add(1, SeqCst);
        if self.marks.is_asleep.load(SeqCst) {
            self.thread.unpark();
        }
    }

    pub fn end(&self) {
        self.marks.ended.fetch_add(1, SeqCst);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.marks.is_retired.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl Marks {
    fn watch(&self, on_stall: &dyn Fn()) {
        let mut quiet_ticks = 0;
        while !self.is_retired.load(SeqCst) {
            let begun = self.begun.load(SeqCst);
            thread::sleep(TICK);
            if self.begun.load(SeqCst) != begun {
                quiet_ticks = 0;
            } else if self.ended.load(SeqCst) < begun {
                on_stall();
            } else if quiet_ticks < QUIET_TICKS {
                quiet_ticks += 1;
            } else {
                self.is_asleep.store(true, SeqCst);
                if self.begun.load(SeqCst) == begun {
                    thread::park();
                }
                self.is_asleep.store(false, SeqCst);
                quiet_ticks = 0;
            }
        }
    }
}
