//! The `faults` example as a process that is capped, measured and never left behind.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(180);
const CAP_KIB: usize = 2 << 20;
const MOST_MIB: usize = 128;

pub static FAULTS: LazyLock<String> =
    LazyLock::new(|| crate::executables::build(["--example=faults"])["faults"].clone());

/// How many workers the server's runtime has.
pub fn workers() -> usize {
    thread::available_parallelism().unwrap().get().max(4)
}

/// Its stderr is a pipe that nobody reads.
pub struct Process {
    child: Arc<Mutex<Child>>,
    pub input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// Dropping it dismisses the thread that would end a hang.
    _guard: mpsc::Sender<()>,
}

impl Process {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with_signals("--default-signal=INT,HUP", arguments)
    }

    /// `signals` is an option of `env`, because the tests may themselves have inherited ignored ones.
    pub fn start_with_signals(signals: &str, arguments: &[&str]) -> Self {
        // A cap on address space would count what the allocator only reserves for each thread.
        let mut child = Command::new("sh")
            .args([
                "-c",
                &format!(r#"ulimit -d {CAP_KIB} && exec env "$0" "$@""#),
                signals,
                &FAULTS,
            ])
            .args(arguments)
            .env_remove("RUST_LOG")
            .env("RUST_BACKTRACE", "0")
            .env("NO_PROXY", "127.0.0.1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) = (child.stdin.take(), BufReader::new(child.stdout.take().unwrap()));
        let child = Arc::new(Mutex::new(child));
        let ((guard, dismissed), guarded) = (mpsc::channel(), child.clone());
        thread::spawn(move || {
            let _ = dismissed.recv_timeout(PATIENCE);
            guarded.lock().unwrap().kill()
        });
        Self { child, input, output, _guard: guard }
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap().write_all(bytes.as_ref()).expect("the process died or hung");
    }

    pub fn write_line(&mut self, line: impl AsRef<[u8]>) {
        self.write(line);
        self.write("\n");
    }

    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line.pop(), Some('\n'), "the process died or hung");
        line
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let id = self.child.lock().unwrap().id().to_string();
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id]).status();
        assert!(kill.unwrap().success());
    }

    pub fn threads_named(&self, name: &str) -> usize {
        let id = self.child.lock().unwrap().id();
        let threads = std::fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
        let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
        names.filter(|found| found.trim() == name).count()
    }

    #[track_caller]
    pub fn exit(&self) -> ExitStatus {
        let status = || self.child.lock().unwrap().try_wait().unwrap();
        wait_until(|| status().is_some());
        status().unwrap()
    }

    #[track_caller]
    pub fn assert_exits_cleanly(&self) {
        assert_eq!(self.exit().code(), Some(0));
    }

    #[track_caller]
    pub fn assert_stayed_small(&self) {
        let id = self.child.lock().unwrap().id();
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("it died");
        let mib = peak.trim_end_matches("kB").trim().parse::<usize>().unwrap().div_ceil(1024);
        println!("peak of {}: {mib} MiB", thread::current().name().unwrap_or_default());
        assert!(mib < MOST_MIB, "the peak was {mib} MiB");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = self.child.lock().unwrap();
        let _ = child.kill();
        let _ = child.wait();
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came to pass");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Writes messages on a thread of its own, which gives the writer back. Returns when all are
/// written or the other side has stopped reading, with the number written by then.
pub fn write_until_stalled<W: Write + Send + 'static>(
    mut writer: W,
    messages: impl Iterator<Item = Vec<u8>> + Send + 'static,
) -> (usize, JoinHandle<W>) {
    let written = Arc::new(AtomicUsize::new(0));
    let counted = written.clone();
    let writing = thread::spawn(move || {
        for message in messages {
            if writer.write_all(&message).is_err() {
                break;
            }
            counted.fetch_add(1, SeqCst);
        }
        writer
    });
    loop {
        let before = written.load(SeqCst);
        thread::sleep(Duration::from_millis(500));
        if written.load(SeqCst) == before {
            return (before, writing);
        }
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text:.600}");
    }
}
