//! One operation as it waits: its callbacks, its latest progress and its clocks.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Log, Operation, Progress};
use crate::call::{Flag, Serial, race};
use crate::sync::Mutex;
use crate::wire::Change;
use crate::{DropReason, Error, ErrorKind};

pub(super) type Callback<T> = Mutex<Box<dyn FnMut(T) + Send>>;
/// Sees the method and params of each of a call's notifications, in the order of the wire.
pub(crate) type Tap = Arc<dyn Fn(&str, &Value) + Send + Sync>;

/// Runs callbacks in order on a blocking thread.
#[derive(Clone, Default)]
pub(super) struct Callbacks(Arc<Serial>);

impl Callbacks {
    pub fn run(
        &self,
        runtime: &Handle,
        size: usize,
        callback: impl FnOnce() + Send + 'static,
    ) -> Result<(), DropReason> {
        if self.0.push(size, Box::new(callback))? {
            let serial = self.0.clone();
            runtime.spawn_blocking(move || serial.drain());
        }
        Ok(())
    }

    /// Waits for those that are queued now.
    pub async fn settle(&self, runtime: &Handle) {
        if !self.0.is_idle() {
            let (reached, end) = oneshot::channel::<()>();
            let _ = self.run(runtime, 0, move || drop(reached));
            let _ = end.await;
        }
    }
}

#[derive(Default)]
pub(super) struct Listeners {
    pub on_progress: Option<Callback<Progress>>,
    pub on_log: Option<Callback<Log>>,
    pub tap: Option<Tap>,
}

pub(super) struct Watch {
    pub id: u64,
    pub method: &'static str,
    /// The tool, prompt or resource. Other requests have none, and are no operations.
    pub subject: Option<String>,
    pub listeners: Listeners,
    pub callbacks: Callbacks,
    /// Raised when a listen stream has been acknowledged.
    pub acknowledged: Flag,
    started: Instant,
    pub state: Mutex<State>,
}

pub(super) struct State {
    pub progress: Option<Progress>,
    /// Something that may be its own has gone to the client's shared callbacks.
    pub awaits_shared_callbacks: bool,
    pub active: Instant,
    /// What the server has agreed to tell on a listen stream.
    pub granted: Vec<Change>,
    questions: u32,
}

impl Watch {
    pub fn new(
        id: u64,
        method: &'static str,
        subject: Option<String>,
        listeners: Listeners,
    ) -> Arc<Self> {
        let started = Instant::now();
        let state = Mutex::new(State {
            progress: None,
            awaits_shared_callbacks: false,
            active: started,
            granted: Vec::new(),
            questions: 0,
        });
        let (callbacks, acknowledged) = Default::default();
        Arc::new(Self { id, method, subject, listeners, callbacks, acknowledged, started, state })
    }

    pub fn operation(&self) -> Option<Operation> {
        let (name, progress) = (self.subject.clone()?, self.state.lock().progress.clone());
        Some(Operation {
            id: self.id,
            method: self.method,
            name,
            progress,
            elapsed: self.started.elapsed(),
        })
    }

    /// Runs `work` until one of the two clocks runs out, which drops it.
    pub async fn bound<T>(
        &self,
        idle: Duration,
        overall: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let silence = async {
            while let Some(left) = self.idle_time_left(idle) {
                tokio::time::sleep(left).await;
            }
        };
        let name = self.subject.as_deref().unwrap_or(self.method);
        let problem = match tokio::time::timeout(overall, race(work, silence)).await {
            Ok(Some(outcome)) => return outcome,
            Ok(None) => format!("`{name}` made no progress within its `idle_timeout` of {idle:?}"),
            Err(_) => format!("`{name}` did not finish within its `timeout` of {overall:?}"),
        };
        Err(Error::local(ErrorKind::TimedOut, problem))
    }

    fn idle_time_left(&self, idle: Duration) -> Option<Duration> {
        let state = self.state.lock();
        if state.questions > 0 {
            return Some(idle.max(Duration::from_millis(1)));
        }
        idle.checked_sub(state.active.elapsed()).filter(|left| !left.is_zero())
    }
}

/// Stops an operation's idle clock while it is the client, or its user, who is being waited for.
pub(super) struct Answering(Arc<Watch>);

impl Answering {
    pub fn new(watch: Arc<Watch>) -> Self {
        watch.state.lock().questions += 1;
        Self(watch)
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.questions -= 1;
        state.active = Instant::now();
    }
}
