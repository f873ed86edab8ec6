//! A random handler: what it is to do, and a record of what it did.

use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use mcp::{Context, Level, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How many scripts one seed gives.
pub const CALLS: usize = 5;
/// The tick of the `scripted` program, in milliseconds.
pub const TICK_OF_PROGRAM: u64 = 5;

#[derive(Debug)]
enum Step {
    Report { done: f64, total: Option<u64> },
    Log { level: Level, is_awaited: bool },
    Notify { is_awaited: bool },
    Sleep(Duration),
    Yield,
    Heartbeat(Duration, Steps),
    Phase(Range<u8>, Steps),
    Shield(Steps),
    Spawn(Steps),
    Join(Steps, Steps),
}

type Steps = Arc<[Step]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Return,
    Fail,
    Panic,
}

#[derive(Debug)]
pub struct Script {
    steps: Steps,
    pub ending: Ending,
    pub timeout: Option<Duration>,
    pub is_job: bool,
}

/// `done` mostly rises from one report to the next, by steps both under and over 5%.
fn any_steps(rng: &mut Rng, tick: Duration, depth: u8, done: &mut f64) -> Steps {
    let any_step = |rng: &mut Rng, done: &mut f64| match rng.u8(..if depth == 0 { 12 } else { 20 })
    {
        0..=2 => {
            *done += rng.choice([1e-12, 0.5, 1.0, 7.0, 20.0]).unwrap();
            Step::Report { done: *done, total: rng.bool().then_some(100) }
        }
        3 => {
            let odd = [f64::NAN, f64::INFINITY, -1.0, 0.0, *done, *done - 1.0, 100.0];
            Step::Report { done: rng.choice(odd).unwrap(), total: rng.bool().then(|| rng.u64(..3)) }
        }
        4..=6 => {
            let level = rng.choice([Level::Debug, Level::Info, Level::Warning, Level::Error]);
            Step::Log { level: level.unwrap(), is_awaited: rng.bool() }
        }
        7 | 8 => Step::Notify { is_awaited: rng.bool() },
        9 | 10 => Step::Sleep(tick * rng.u32(..4)),
        11 => Step::Yield,
        kind => {
            let inner = any_steps(rng, tick, depth - 1, done);
            match kind {
                12 => Step::Heartbeat(tick * rng.u32(..2), inner),
                13 => Step::Phase(rng.u8(..60)..rng.u8(40..120), inner),
                14..=16 => Step::Shield(inner),
                17 | 18 => Step::Join(inner, any_steps(rng, tick, depth - 1, done)),
                _ => Step::Spawn(inner),
            }
        }
    };
    (0..rng.u8(..10)).map(|_| any_step(rng, done)).collect()
}

impl Script {
    /// Every wait is a few `tick`s, so that many of them end at the same moment.
    pub fn any(rng: &mut Rng, tick: Duration) -> Self {
        let endings = [Ending::Return, Ending::Return, Ending::Fail, Ending::Panic];
        Self {
            steps: any_steps(rng, tick, 2, &mut 0.0),
            ending: rng.choice(endings).unwrap(),
            timeout: rng.bool().then(|| tick * rng.u32(1..5)),
            is_job: rng.u8(..3) == 0,
        }
    }

    pub fn tool(&self, name: &str, record: &Arc<Record>) -> Tool {
        let (steps, ending, record) = (self.steps.clone(), self.ending, record.clone());
        let call = name.to_owned();
        let handler = move |_: Value, ctx: Context| {
            let (steps, strand) = (steps.clone(), Strand::begin(&call, &record));
            async move {
                strand.run(&steps, &ctx, Place::Handler).await;
                match ending {
                    Ending::Return => Ok("returned"),
                    Ending::Fail => mcp::bail!("failed as scripted"),
                    // Unlike `panic!`, this prints nothing.
                    Ending::Panic => std::panic::resume_unwind(Box::new("scripted")),
                }
            }
        };
        let tool = Tool::new(name, "Follow a script.", json!({"type": "object"}), handler);
        let tool = if self.is_job { tool.job() } else { tool };
        self.timeout.into_iter().fold(tool, Tool::timeout)
    }
}

/// Names a message by its place among the logs and notifications of its strand.
#[derive(Serialize, Deserialize, mcp::Notification)]
#[notification(method = "test/mark")]
pub struct Mark {
    pub call: String,
    pub strand: usize,
    pub place: usize,
}

#[derive(Default)]
pub struct Record {
    /// For each strand, whether each of its logs and notifications was awaited.
    pub emitted: Mutex<Vec<Vec<bool>>>,
    pub running_strands: AtomicUsize,
    pub unfinished_shields: AtomicUsize,
    /// Shields that began in a stopped handler, and not inside another.
    pub late_shields: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Handler,
    Shield,
    /// Nothing drops a task, and no shutdown knows of it.
    Task,
}

/// The handler itself, which is number 0, a task that it spawned, or the second half of a join.
struct Strand {
    call: String,
    number: usize,
    record: Arc<Record>,
}

impl Strand {
    fn begin(call: &str, record: &Arc<Record>) -> Self {
        record.running_strands.fetch_add(1, SeqCst);
        let mut emitted = record.emitted.lock().unwrap();
        emitted.push(Vec::new());
        Self { call: call.into(), number: emitted.len() - 1, record: record.clone() }
    }

    fn next_mark(&self) -> Mark {
        let place = self.record.emitted.lock().unwrap()[self.number].len();
        Mark { call: self.call.clone(), strand: self.number, place }
    }

    async fn emit(&self, is_awaited: bool, send: impl FnOnce(&Mark) -> mcp::Delivery) {
        let mark = self.next_mark();
        self.record.emitted.lock().unwrap()[self.number].push(is_awaited);
        let delivery = send(&mark);
        if is_awaited {
            delivery.await;
        }
    }

    fn run<'a>(
        &'a self,
        steps: &'a [Step],
        ctx: &'a Context,
        place: Place,
    ) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
        Box::pin(async move {
            for step in steps {
                self.take(step, ctx, place).await;
            }
        })
    }

    async fn take(&self, step: &Step, ctx: &Context, place: Place) {
        match step {
            Step::Report { done, total } => {
                ctx.report_progress_with(*done, *total, json!(self.next_mark())).await;
            }
            Step::Log { level, is_awaited } => {
                self.emit(*is_awaited, |mark| ctx.log(*level, mark)).await;
            }
            Step::Notify { is_awaited } => self.emit(*is_awaited, |mark| ctx.notify(mark)).await,
            Step::Sleep(time) => tokio::time::sleep(*time).await,
            Step::Yield => tokio::task::yield_now().await,
            Step::Heartbeat(period, steps) => {
                ctx.heartbeat(*period, self.run(steps, ctx, place)).await
            }
            Step::Phase(range, steps) => {
                self.run(steps, &ctx.phase("Phase", range.clone()), place).await
            }
            Step::Shield(steps) if place == Place::Task => {
                ctx.shield(self.run(steps, ctx, place)).await;
            }
            Step::Shield(steps) => {
                let work = async {
                    let is_late = place == Place::Handler && ctx.is_cancelled();
                    self.record.late_shields.fetch_add(is_late.into(), SeqCst);
                    self.record.unfinished_shields.fetch_add(1, SeqCst);
                    self.run(steps, ctx, Place::Shield).await;
                    self.record.unfinished_shields.fetch_sub(1, SeqCst);
                };
                ctx.shield(work).await;
            }
            Step::Join(first, second) => {
                let other = Self::begin(&self.call, &self.record);
                tokio::join!(self.run(first, ctx, place), other.run(second, ctx, place));
            }
            Step::Spawn(steps) => {
                let strand = Self::begin(&self.call, &self.record);
                let (steps, ctx) = (steps.clone(), ctx.clone());
                tokio::spawn(async move { strand.run(&steps, &ctx, Place::Task).await });
            }
        }
    }
}

impl Drop for Strand {
    fn drop(&mut self) {
        self.record.running_strands.fetch_sub(1, SeqCst);
    }
}
