//! Tools and helpers that several modules share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp::{Context, Server, State, Tool};
use tracing::subscriber::DefaultGuard;

use crate::support::{LEGACY, Peer};

pub fn server(tools: Vec<Tool>) -> Server {
    Server::new("fixture", "1.0.0").tools(tools)
}

/// A legacy client of a server with these tools.
pub async fn connect(tools: Vec<Tool>) -> Peer {
    Peer::connect(server(tools), LEGACY).await
}

pub async fn sleep_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

/// What a tool did, for a test to read.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub fn note(&self, event: impl Into<String>) {
        self.0.lock().unwrap().push(event.into());
    }

    pub fn events(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self, part: &str) -> usize {
        self.events().iter().filter(|event| event.contains(part)).count()
    }

    /// Waits for an event from another thread.
    pub async fn wait_for(&self, event: &str) {
        for _ in 0..30_000 {
            if self.count(event) > 0 {
                return;
            }
            sleep_ms(1).await;
        }
        panic!("{event:?} never joined {:?}", self.events());
    }

    /// Collects this thread's `tracing` events, which on a test's runtime are the server's too.
    pub fn of_tracing() -> (Self, DefaultGuard) {
        // With only one subscriber, tracing asks the thread that first reaches a callsite whether
        // anyone wants it, and that may be another test's.
        static BYSTANDER: std::sync::LazyLock<tracing::Dispatch> =
            std::sync::LazyLock::new(|| tracing_subscriber::registry().into());
        std::sync::LazyLock::force(&BYSTANDER);

        let journal = Self::default();
        let writer = journal.clone();
        let format = tracing_subscriber::fmt().with_ansi(false).without_time();
        let format =
            format.with_max_level(tracing::Level::DEBUG).with_writer(move || writer.clone());
        (journal, tracing::subscriber::set_default(format.finish()))
    }

    /// The collected `tracing` warnings that mention something.
    pub fn warnings(&self, part: &str) -> Vec<String> {
        let is_wanted =
            |line: &String| line.trim_start().starts_with("WARN") && line.contains(part);
        self.events().into_iter().filter(is_wanted).collect()
    }
}

impl std::io::Write for Journal {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.note(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A server with these tools, and the journal that they write to.
pub fn journaled(tools: Vec<Tool>) -> (Server, Journal) {
    let journal = Journal::default();
    (server(tools).state(journal.clone()), journal)
}

/// Notes when the future that owns it ends, in whatever way.
pub struct NoteDrop(pub Journal);

impl Drop for NoteDrop {
    fn drop(&mut self) {
        self.0.note("dropped");
    }
}

/// Say it back.
#[mcp::tool]
pub async fn echo(text: String) -> String {
    text
}

/// Wait a while.
#[mcp::tool]
pub async fn nap(ms: u64) -> &'static str {
    sleep_ms(ms).await;
    "rested"
}

/// Never return.
#[mcp::tool]
pub async fn stuck(journal: State<Journal>) {
    let _guard = NoteDrop(Journal::clone(&journal));
    journal.note("started");
    std::future::pending::<()>().await;
}

/// Do something that must not be cut short.
#[mcp::tool]
pub async fn pay(ms: u64, journal: State<Journal>, ctx: Context) -> &'static str {
    let journal = Journal::clone(&journal);
    let (inner, inner_journal) = (ctx.clone(), journal.clone());
    ctx.shield(async move {
        inner_journal.note("started");
        sleep_ms(ms).await;
        inner.warning("charged").await;
        inner_journal.note("charged");
    })
    .await;
    sleep_ms(10).await;
    journal.note("went on");
    "paid"
}

/// Panic.
#[mcp::tool]
pub async fn explode() {
    panic!("the password is hunter2");
}
