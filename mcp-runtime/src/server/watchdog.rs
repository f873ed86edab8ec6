//! Notices from another thread that a stretch of work has gone on for long.
//!
//! All the watchdogs of a process share one thread.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::sync::Mutex;

/// A stall is noticed after one to two of these.
const TICK: Duration = Duration::from_millis(5);
/// After this many ticks without work the thread sleeps, so that an idle server uses no CPU.
const QUIET_TICKS: u32 = 20;

static THREAD: Mutex<Option<Thread>> = Mutex::new(None);
static IS_ASLEEP: AtomicBool = AtomicBool::new(false);
static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

/// Marking work costs two atomic additions, and no system call unless the process was idle.
pub(crate) struct Watchdog {
    marks: Arc<Marks>,
    thread: Thread,
}

struct Marks {
    begun: AtomicU64,
    ended: AtomicU64,
    on_stall: Box<dyn Fn() + Send + Sync>,
}

struct Watched {
    marks: Weak<Marks>,
    begun_at_last_tick: u64,
}

impl Watchdog {
    /// `on_stall` runs at each tick during which work was under way and none began. It must not
    /// block, because it runs on the shared thread.
    pub fn start(on_stall: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let thread = shared_thread()?;
        let (begun, ended) = Default::default();
        let marks = Arc::new(Marks { begun, ended, on_stall: Box::new(on_stall) });
        WATCHED.lock().push(Watched { marks: Arc::downgrade(&marks), begun_at_last_tick: 0 });
        // The thread also forgets the watchdogs that were dropped, which keeps the list short.
        thread.unpark();
        Ok(Self { marks, thread })
    }

    pub fn begin(&self) {
        self.marks.begun.fetch_add(1, SeqCst);
        if IS_ASLEEP.load(SeqCst) {
            self.thread.unpark();
        }
    }

    pub fn end(&self) {
        self.marks.ended.fetch_add(1, SeqCst);
    }
}

fn shared_thread() -> io::Result<Thread> {
    let mut shared = THREAD.lock();
    if let Some(thread) = &*shared {
        return Ok(thread.clone());
    }
    let started = thread::Builder::new().name("mcp-watchdog".into()).spawn(watch)?;
    Ok(shared.insert(started.thread().clone()).clone())
}

fn watch() {
    loop {
        let mut quiet_ticks = 0;
        while quiet_ticks < QUIET_TICKS {
            thread::sleep(TICK);
            quiet_ticks = if tick() { 0 } else { quiet_ticks + 1 };
        }
        IS_ASLEEP.store(true, SeqCst);
        // Work that began just before that store has not woken this thread.
        if !tick() {
            thread::park();
        }
        IS_ASLEEP.store(false, SeqCst);
    }
}

/// Reports the stalls, and returns whether there has been any work since the last tick.
fn tick() -> bool {
    let (mut has_begun, mut stalled) = (false, Vec::new());
    WATCHED.lock().retain_mut(|watched| {
        let Some(marks) = watched.marks.upgrade() else { return false };
        let begun = marks.begun.load(SeqCst);
        if std::mem::replace(&mut watched.begun_at_last_tick, begun) != begun {
            has_begun = true;
        } else if marks.ended.load(SeqCst) < begun {
            stalled.push(marks);
        }
        true
    });
    for marks in &stalled {
        (marks.on_stall)();
    }
    has_begun || !stalled.is_empty()
}
