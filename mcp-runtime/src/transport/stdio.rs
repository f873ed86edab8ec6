//! Serves one client on the standard streams.
//!
//! Handing a message from thread to thread costs more than the rest of a quick call. So the thread
//! that reads a request also gives its handler the first poll and writes the response. Before it
//! does either, it sets the input down. If it stays away, because the handler computes or the client
//! does not read, the watchdog starts another thread, which picks the input up and carries on.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use super::io::Stream;
use super::lines::Lines;
use super::platform;
use crate::server::{Execution, RunningServer, Watchdog};
use crate::sync::Mutex;
use crate::{Error, Server};

/// With this many threads stuck in first polls, further handlers start on the runtime instead.
const MOST_READERS: usize = 64;

struct Stdio {
    stream: Stream,
    /// The reader takes the input back from here, unless the watchdog was first.
    set_down: Mutex<Option<Box<Input>>>,
    output: Mutex<Output>,
    readers: AtomicUsize,
    watchdog: OnceLock<Watchdog>,
}

struct Input {
    file: File,
    lines: Lines,
    /// How often the watchdog has given it to a new thread.
    handovers: u64,
}

struct Output {
    file: File,
    batch: Vec<u8>,
}

impl Server {
    /// Serves one client on stdin and stdout, in the caller's runtime.
    ///
    /// From here on the process's own stdin is the null device and its stdout is stderr, so that
    /// neither `print!` nor a child process can corrupt the protocol. It returns after the end of
    /// input or SIGTERM, once the running requests have had their drain period.
    ///
    /// # Errors
    /// If the set-up is wrong, the standard streams were taken before, or they fail.
    pub async fn serve_stdio(self) -> Result<(), Error> {
        let stream = Stream::new(RunningServer::start(self)?);
        let terminated = platform::terminated().map_err(Error::connection)?;
        let stdio = Stdio::start(stream)
            .map_err(|error| Error::connection(format!("cannot serve on stdio: {error}")))?;
        stdio.stream.until_drained(terminated).await
    }
}

impl Stdio {
    fn start(stream: Stream) -> io::Result<Arc<Self>> {
        if io::stdin().is_terminal() {
            let hint = "Serving MCP on stdin and stdout, for a host to talk to. Ctrl-C quits.";
            let _ = writeln!(io::stderr(), "{hint}");
        }
        let (input, output) = platform::take_standard_streams()?;
        let input = Box::new(Input { file: input, lines: stream.lines(), handovers: 0 });
        let output = Mutex::new(Output { file: output, batch: Vec::new() });
        let (set_down, readers, watchdog) = Default::default();
        let this = Arc::new(Self { stream, set_down, output, readers, watchdog });

        let watched = Arc::downgrade(&this);
        let _ = this
            .watchdog
            .set(Watchdog::start(move || watched.upgrade().iter().for_each(Self::relieve))?);
        let writer = this.clone();
        thread::Builder::new().name("mcp-writer".into()).spawn(move || writer.write_on())?;
        this.start_reader(input)?;
        Ok(this)
    }

    fn start_reader(self: &Arc<Self>, input: Box<Input>) -> io::Result<()> {
        let this = self.clone();
        self.readers.fetch_add(1, SeqCst);
        let reader = thread::Builder::new().name("mcp-reader".into()).spawn(move || {
            let _runtime = this.running().runtime.enter();
            this.read_on(input).into_iter().for_each(|outcome| this.stream.end_input(outcome));
            this.readers.fetch_sub(1, SeqCst);
        });
        reader.map(drop)
    }

    fn relieve(self: &Arc<Self>) {
        let Some(mut input) = self.set_down.lock().take() else { return };
        input.handovers += 1;
        self.end_turn();
        if let Err(error) = self.start_reader(input) {
            self.stream.end_input(Err(error));
        }
    }

    fn running(&self) -> &RunningServer {
        &self.stream.connection.running
    }

    /// Reads to the end of input, or returns `None` when another thread has taken over.
    fn read_on(&self, mut input: Box<Input>) -> Option<io::Result<()>> {
        let (outbox, mut executions) = (&self.stream.outbox, Vec::new());
        loop {
            self.begin_turn();
            let mut has_room = true;
            while has_room && let Some(line) = input.lines.next() {
                self.stream.connection.receive_line(line, outbox, &mut executions);
                // A batch starts on the runtime, where one member cannot hold up the next.
                while executions.len() > 1 {
                    self.running().spawn(executions.remove(0));
                }
                if let Some(execution) = executions.pop() {
                    input = self.set_down_during(input, || self.begin(execution))?;
                }
                has_room = outbox.has_room();
            }
            input = self.set_down_during(input, || {
                self.output.try_lock().map(|mut output| self.write(&mut output))
            })?;
            self.end_turn();
            if !has_room {
                self.running().runtime.block_on(outbox.room());
            } else if input.lines.has_ended() {
                return Some(Ok(()));
            } else {
                match input.file.read(input.lines.spare()) {
                    Ok(count) => input.lines.filled(count),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Some(Err(error)),
                }
            }
        }
    }

    /// During a turn, output gathers for one write at its end.
    fn begin_turn(&self) {
        self.watchdog.get().inspect(|watchdog| watchdog.begin());
        self.stream.outbox.cork();
    }

    fn end_turn(&self) {
        self.stream.outbox.uncork();
        self.watchdog.get().inspect(|watchdog| watchdog.end());
    }

    fn set_down_during<T>(
        &self,
        input: Box<Input>,
        work: impl FnOnce() -> T,
    ) -> Option<Box<Input>> {
        let handovers = input.handovers;
        *self.set_down.lock() = Some(input);
        work();
        // A thread that was relieved must leave what its successor has set down. It would carry on
        // from its own place in the loop, and wait for more input with lines still unread.
        self.set_down.lock().take_if(|input| input.handovers == handovers)
    }

    fn begin(&self, mut execution: Execution) {
        // The runtime polls a job again as soon as it has it, so no wake-up is lost to this waker.
        let is_done = self.readers.load(SeqCst) < MOST_READERS
            && execution.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        if !is_done {
            self.running().spawn(execution);
        }
    }

    /// Returns whether it wrote a trickle: several messages, yet far less than a pipe holds.
    fn write(&self, Output { file, batch }: &mut Output) -> bool {
        self.stream.outbox.take(batch);
        if let Err(error) = file.write_all(batch) {
            self.stream.end_output(Err(error));
        }
        let is_trickle =
            batch.len() < 32 << 10 && memchr::memchr_iter(b'\n', batch).nth(7).is_some();
        self.stream.outbox.written(batch);
        is_trickle
    }

    /// Writes whatever is queued while the reader is not about to.
    fn write_on(&self) {
        while self.running().runtime.block_on(poll_fn(|cx| self.stream.outbox.poll_filled(cx))) {
            let is_trickle = self.write(&mut self.output.lock());
            if is_trickle {
                // More is surely coming, and letting it gather saves most of the system calls.
                thread::sleep(Duration::from_micros(200));
            }
        }
        // A reader may still be writing the last batch.
        drop(self.output.lock());
        self.stream.end_output(Ok(()));
    }
}
