//! A call that becomes a task: its request is answered, and its handler goes on.
//!
//! From then on what the handler has to say is left here. Whoever keeps the task's record takes it
//! from here, so a handler never waits for a store.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};

use super::meter::Report;
use super::{BoxFuture, Context, Exchange, Flag, race};
use crate::sync::Mutex;
use crate::wire::{self, Reply};
use crate::{Error, RequestId};

/// Stands in for a session among the unanswered requests, where a shutdown looks for work to end
/// and where no client can name a task.
const NO_SESSION: u64 = u64::MAX;

/// Makes the work that creates the record, calls [`Exchange::detach`] and keeps the record current.
pub(crate) type Keeper = Box<dyn FnOnce(Arc<Exchange>, Arc<TaskChannel>) -> BoxFuture<()> + Send>;

/// Unset unless the handler is marked `task`, and then `None` if the client takes no tasks.
pub(super) type Slot = OnceLock<Option<Arc<TaskChannel>>>;

/// Where a handler and the keeper of its record meet.
#[derive(Default)]
pub(crate) struct TaskChannel {
    keeper: Mutex<Option<Keeper>>,
    /// The handler has asked to become a task.
    pub(super) wanted: Flag,
    /// The task's id, or why there is no task.
    start: OnceLock<Result<String, Error>>,
    decided: Flag,
    pub notes: Mutex<Notes>,
    pub changed: Notify,
}

#[derive(Default)]
pub(crate) struct Notes {
    pub message: Option<String>,
    /// By key, each open question and the way back to its asker.
    pub questions: BTreeMap<String, (Box<RawValue>, oneshot::Sender<Value>)>,
    pub outcome: Option<Result<Box<RawValue>, Error>>,
}

impl TaskChannel {
    fn note(&self, change: impl FnOnce(&mut Notes)) {
        change(&mut self.notes.lock());
        self.changed.notify_one();
        super::share_worker();
    }

    pub fn refuse(&self, why: Error) {
        self.decide(Err(why));
    }

    fn decide(&self, start: Result<String, Error>) {
        self.start.get_or_init(|| start);
        self.decided.raise();
    }

    async fn started(&self) -> Result<(), Error> {
        self.decided.raised().await;
        self.start.get().and_then(|start| start.clone().err()).map_or(Ok(()), Err)
    }

    /// Waits for the `tasks/update` that answers this question.
    pub(super) async fn ask(&self, key: &str, question: Box<RawValue>) -> Result<Value, Error> {
        struct Withdraw<'a>(&'a TaskChannel, &'a str);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.note(|notes| drop(notes.questions.remove(self.1)));
            }
        }
        self.started().await?;
        let (asker, answer) = oneshot::channel();
        self.note(|notes| drop(notes.questions.insert(key.into(), (question, asker))));
        let _open = Withdraw(self, key);
        answer.await.map_err(|_| Error::cancelled())
    }
}

impl Exchange {
    /// Marks the handler as one that may become a task. Without a keeper it stays an ordinary call.
    pub fn allow_task(&self, keeper: Option<Keeper>) {
        let channel =
            |keeper| TaskChannel { keeper: Mutex::new(Some(keeper)), ..TaskChannel::default() };
        self.task.get_or_init(|| keeper.map(channel).map(Arc::new));
    }

    pub(super) fn channel(&self) -> Option<&Arc<TaskChannel>> {
        self.task.get()?.as_ref()
    }

    pub fn is_task(&self) -> bool {
        self.path.lock().is_task
    }

    /// Answers the request with the task, and frees its id. `false` if it has ended meanwhile.
    pub fn detach(self: &Arc<Self>, channel: &TaskChannel, task: wire::task::Task) -> bool {
        // Taken first, as when a request is opened. A shutdown finds it under one key or the other.
        let mut unanswered = self.env().unanswered.lock();
        let mut path = self.path.lock();
        let is_running = path.is_open() && !path.interrupted;
        let Some(responder) = path.responder.take_if(|_| is_running) else {
            channel.refuse(Error::cancelled());
            return false;
        };
        path.is_task = true;
        unanswered.remove(&(self.session.id, self.id.clone()));
        unanswered.extend(place(&task.task_id).map(|place| (place, self.clone())));
        drop((path, unanswered));
        self.wants_progress.store(true, Relaxed);
        let id = task.task_id.clone();
        self.send_response(responder, Ok(Reply::TaskCreated(Box::new(task))));
        channel.decide(Ok(id));
        true
    }

    /// Stops the handler if it still runs, because nothing that it does could be recorded.
    pub fn release_task(&self, id: &str) {
        place(id).and_then(|place| self.env().unanswered.lock().remove(&place));
        if !std::mem::replace(&mut self.path.lock().concluded, true) {
            self.stop();
        }
    }

    /// Fails a task whose server is gone without a shutdown.
    pub fn abandon_task(&self) {
        if self.is_task() {
            let cause = "the server stopped before the task was done";
            if !std::mem::replace(&mut self.path.lock().concluded, true) {
                self.stop();
                self.settle_task(Err(Error::internal(cause)));
            }
        }
    }

    pub(super) fn settle_task(&self, reply: Result<Reply, Error>) {
        let Some(channel) = self.channel().filter(|_| self.is_task()) else { return };
        let outcome = reply.map_err(|error| self.mask_error(error)).and_then(|mut reply| {
            self.mask_failure(&mut reply);
            let result = wire::task_result(self.meta.revision, reply)?;
            let size = result.get().len();
            if size > self.env().limits.message_size {
                let problem = format!("the result takes {size} bytes, above `max_message_size`");
                return Err(Error::internal(problem));
            }
            Ok(result)
        });
        channel.note(|notes| notes.outcome = Some(outcome));
    }

    pub(super) fn show_progress(&self, report: &Report) {
        // Rounding hides the tiny steps of a heartbeat, which then cause no write.
        let plain = |amount: f64| (amount * 1000.0).round() / 1000.0;
        let amounts = match report.total {
            Some(total) => format!("{}/{}", plain(report.done), plain(total)),
            None => plain(report.done).to_string(),
        };
        let text = match &report.message {
            Some(message) => format!("{message} ({amounts})"),
            None => amounts,
        };
        self.channel()
            .iter()
            .for_each(|channel| channel.note(|notes| notes.message = Some(text.clone())));
    }
}

fn place(task: &str) -> Option<(u64, RequestId)> {
    Some((NO_SESSION, RequestId::from_json(task.into())?))
}

impl Context {
    /// Turns the call of a `task(deferred)` tool into a task: the client is given the task's id,
    /// and the handler goes on from here.
    ///
    /// Questions before this point are part of the call, and those after it are part of the task.
    /// It does nothing if the client takes no tasks, or if the call is a task already.
    ///
    /// ```
    /// /// Rebuild the index, unless it is fresh.
    /// #[mcp::tool(task(deferred))]
    /// async fn reindex(is_fresh: bool, ctx: mcp::Context) -> mcp::Result<&'static str> {
    ///     if is_fresh {
    ///         return Ok("Nothing to do");
    ///     }
    ///     ctx.start_task().await?;
    ///     tokio::time::sleep(std::time::Duration::from_secs(600)).await;
    ///     Ok("Rebuilt")
    /// }
    /// ```
    ///
    /// # Errors
    /// By [`ErrorKind`](crate::ErrorKind): `Internal` if the server has its
    /// [`max_tasks`](crate::Server::max_tasks) or its store is down, `Cancelled` if the request has
    /// ended, and `Setup` if the handler is not marked `task`.
    pub async fn start_task(&self) -> Result<(), Error> {
        let exchange = &self.exchange;
        if exchange.task.get().is_none() && exchange.env().server.is_some() {
            return Err(Error::setup(format!(
                "`{}` calls `start_task`, which only a tool marked `task(deferred)` can do",
                exchange.name
            )));
        }
        let Some(channel) = exchange.channel() else { return Ok(()) };
        let keeper = channel.keeper.lock().take();
        if let Some(keeper) = keeper {
            channel.wanted.raise();
            exchange.env().spawn(keeper(exchange.clone(), channel.clone()));
        }
        race(channel.started(), exchange.stopped.raised()).await.ok_or_else(Error::cancelled)?
    }
}
