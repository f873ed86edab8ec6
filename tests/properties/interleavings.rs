//! Random handlers run side by side and are cancelled at random, and the wire stays in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use mcp::{Revision, Server};
use serde_json::{Value, json};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, sleep, timeout_at};

use crate::script::{Ending, Mark, Record, Script};
use crate::support::Peer;

const CALLS: usize = 5;

struct Call {
    name: String,
    script: Script,
    record: Arc<Record>,
    id: Value,
    /// A request sent behind the cancellation. Its answer shows that the server has read that.
    fence: Option<Value>,
}

impl Call {
    fn sent(&self, message: &Value) -> bool {
        let params = &message["params"];
        message["id"] == self.id
            || params["progressToken"] == self.id
            || params["logger"] == self.name
            || params["call"] == self.name
    }

    fn is_over(&self, wire: &[Value]) -> bool {
        wire.iter().any(|message| message["id"] == *self.fence.as_ref().unwrap_or(&self.id))
            && self.record.running_strands.load(SeqCst) == 0
    }
}

struct Run {
    seed: u64,
    /// The output queue holds about two messages, so unawaited ones may be dropped.
    is_congested: bool,
    /// Another thread may be encoding a response when its cancellation comes, too late to stop it.
    may_cross: bool,
    calls: Vec<Call>,
    wire: Vec<Value>,
}

impl Run {
    async fn play(seed: u64, tick: Duration) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let call = |number| Call {
            name: format!("call{number}"),
            script: Script::any(rng, tick),
            record: Arc::default(),
            id: Value::Null,
            fence: None,
        };
        let calls = (0..CALLS).map(call).collect();
        let may_cross = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        let is_congested = rng.u8(..3) == 0;
        let mut run = Self { seed, is_congested, may_cross, calls, wire: Vec::new() };
        let mut peer = run.connect(*rng.choice(Revision::ALL).unwrap(), tick).await;

        // A call's first turn starts it, and a second one cancels it.
        let mut turns: Vec<_> = (0..CALLS).chain((0..CALLS).filter(|_| rng.bool())).collect();
        rng.shuffle(&mut turns);
        for turn in turns {
            let call = &mut run.calls[turn];
            if call.id.is_null() {
                call.id = peer.start_call(&call.name, json!({})).await;
            } else {
                peer.cancel(&call.id).await;
                call.fence = Some(peer.start("tools/list", json!({})).await);
            }
            match rng.u8(..3) {
                0 => run.read_for(&mut peer, tick).await,
                1 => sleep(tick).await,
                _ => {}
            }
        }
        let deadline = Instant::now() + Duration::from_secs(80);
        while !run.calls.iter().all(|call| call.is_over(&run.wire)) {
            assert!(Instant::now() < deadline, "seed {seed}: a call never ends: {:#?}", run.wire);
            run.read_for(&mut peer, tick * 5).await;
        }
        // Long enough for a merged report that was wrongly left behind.
        run.read_for(&mut peer, tick * 3).await;
        run.wire.extend(peer.close().await);
        run
    }

    async fn connect(&self, revision: Revision, tick: Duration) -> Peer {
        let (queue, pipe) = if self.is_congested { (256, 64) } else { (8 << 20, 64 << 10) };
        let server = Server::new("scripted", "1.0.0")
            .tools(self.calls.iter().map(|call| call.script.tool(&call.name, &call.record)))
            .progress_interval(tick * 2)
            .max_queued_output(queue);
        let (writer, input) = tokio::io::duplex(64 << 10);
        let (output, reader) = tokio::io::duplex(pipe);
        tokio::spawn(async move { server.serve_io(input, output).await });
        let mut peer = Peer::over(reader, writer, revision);
        peer.greet().await;
        peer.set_log_level("debug").await;
        peer
    }

    async fn read_for(&mut self, peer: &mut Peer, time: Duration) {
        let until = Instant::now() + time;
        while let Ok(message) = timeout_at(until, peer.next()).await {
            self.wire.push(message);
        }
    }

    /// Returns how each call ended.
    fn check(&self) -> Vec<&'static str> {
        for message in &self.wire {
            let owns =
                |call: &Call| call.sent(message) || call.fence.as_ref() == Some(&message["id"]);
            assert!(self.calls.iter().any(owns), "seed {}: nobody sent {message}", self.seed);
        }
        let check = |call: &Call| {
            self.check_call(call).unwrap_or_else(|broken| {
                let own = self.wire.iter().filter(|message| call.sent(message));
                let own: String = own.map(|message| format!("\n{message}")).collect();
                panic!("seed {}: {broken}\n{:?}{own}", self.seed, call.script)
            })
        };
        self.calls.iter().map(check).collect()
    }

    fn check_call(&self, call: &Call) -> mcp::Result<&'static str> {
        let is_end = |message: &Value| {
            message["id"] == call.id || call.fence.as_ref() == Some(&message["id"])
        };
        let (before, rest) = self.wire.split_at(self.wire.iter().position(is_end).unwrap());
        let mut late = rest[1..].iter().filter(|message| call.sent(message)).peekable();
        let may_cross = self.may_cross && rest[0]["id"] != call.id;
        let end = late.next_if(|late| may_cross && late["id"] == call.id).unwrap_or(&rest[0]);
        anyhow::ensure!(late.next().is_none(), "something follows {end}");
        anyhow::ensure!(call.record.unfinished_shields.load(SeqCst) == 0, "a shield was dropped");

        let own: Vec<_> = before.iter().filter(|message| call.sent(message)).collect();
        check_progress(&own)?;
        let arrived = self.check_order(&own)?;
        if end["id"] != call.id {
            return Ok("cancelled");
        }
        let text = end["result"]["content"][0]["text"].as_str().unwrap_or_default();
        let is_error = end["result"]["isError"] == true;
        if is_error {
            let last = own.last().map(|message| &message["params"]["level"]);
            anyhow::ensure!(last == Some(&json!("error")), "the failure was not logged last");
        }
        let outcome = match call.script.ending {
            _ if is_error && call.script.timeout.is_some() && text.contains("timed out") => {
                return Ok("timed out");
            }
            Ending::Return if !is_error && text == "returned" => "returned",
            Ending::Fail if is_error && text == "failed as scripted" => "failed",
            Ending::Panic if is_error && !text.contains("scripted") => "panicked",
            _ => mcp::bail!("the response is not the handler's"),
        };
        for (place, is_awaited) in call.record.emitted.lock().unwrap()[0].iter().enumerate() {
            let may_be_lost = self.is_congested && !is_awaited;
            anyhow::ensure!(may_be_lost || arrived.contains(&(0, place)), "{place} was lost");
        }
        Ok(outcome)
    }

    /// Returns the strand and place of each log and notification that arrived.
    fn check_order(&self, messages: &[&Value]) -> mcp::Result<BTreeSet<(usize, usize)>> {
        let (mut arrived, mut least_places) = (BTreeSet::new(), BTreeMap::new());
        for params in messages.iter().map(|message| &message["params"]) {
            let report = params["message"].as_str().map(serde_json::from_str::<Mark>);
            if let Some(Ok(report)) = report {
                // A report may be held back, but nothing emitted before it may come after it.
                let least = least_places.entry(report.strand).or_insert(0);
                anyhow::ensure!(self.is_congested || report.place <= *least, "{params} is early");
                *least = report.place.max(*least);
            }
            let mark = serde_json::from_value::<Mark>(params.get("data").unwrap_or(params).clone());
            if let Ok(Mark { strand, place, .. }) = mark {
                let least = least_places.insert(strand, place + 1).unwrap_or(0);
                let is_next = place == least || self.is_congested && place > least;
                anyhow::ensure!(is_next, "{params} is out of order");
                arrived.insert((strand, place));
            }
        }
        Ok(arrived)
    }
}

fn check_progress(messages: &[&Value]) -> mcp::Result<()> {
    let mut last = f64::NEG_INFINITY;
    for report in messages.iter().filter(|message| message["method"] == "notifications/progress") {
        let done = report["params"]["progress"].as_f64().unwrap_or(f64::NAN);
        anyhow::ensure!(done > last, "{report} does not rise");
        anyhow::ensure!(report["params"].get("total").is_none_or(Value::is_number), "{report}");
        last = done;
    }
    Ok(())
}

/// Also makes sure that the runs reached every ending and every kind of message.
fn check_all(runs: &[Run]) {
    let endings: BTreeSet<_> = runs.iter().flat_map(Run::check).collect();
    assert_eq!(endings, ["cancelled", "failed", "panicked", "returned", "timed out"].into());
    for method in ["notifications/progress", "notifications/message", "test/mark"] {
        let messages = runs.iter().flat_map(|run| &run.wire);
        assert!(messages.filter(|message| message["method"] == method).count() > runs.len());
    }
}

#[tokio::test(start_paused = true)]
async fn any_interleaving_keeps_order_on_a_paused_clock() {
    let mut runs = Vec::new();
    for seed in 0..600 {
        runs.push(Run::play(seed, Duration::from_millis(100)).await);
    }
    check_all(&runs);
}

/// A seed fixes the scripts here, but not the timing: any timing must pass.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn any_interleaving_keeps_order_across_threads() {
    let mut runs = Vec::new();
    for first in (1000..1400).step_by(10) {
        let play = |seed| Run::play(seed, Duration::from_millis(1));
        runs.extend(join_all((first..first + 10).map(play)).await);
    }
    check_all(&runs);
}

#[tokio::test(start_paused = true)]
async fn checks_notice_any_message_that_is_repeated_or_late() {
    for seed in 0..20 {
        let mut run = Run::play(seed, Duration::from_millis(100)).await;
        let wire = run.wire.clone();
        let is_broken = |run: &Run| run.calls.iter().any(|call| run.check_call(call).is_err());
        for (index, message) in wire.iter().enumerate() {
            // The server's own logs carry no mark, and a fence belongs to no call.
            if message["params"]["data"].is_string() || message["result"]["tools"].is_array() {
                continue;
            }
            for place in [index, wire.len()] {
                run.wire.clone_from(&wire);
                run.wire.insert(place, message.clone());
                assert!(is_broken(&run), "seed {seed}: a second {message} went unnoticed");
            }
        }
    }
}
