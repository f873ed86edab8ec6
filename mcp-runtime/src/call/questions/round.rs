//! Questions in rounds: the request ends with those that are open, and the client repeats it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::Dialogue;
use super::seal::{self, Digest, Seal};
use crate::Error;
use crate::call::{Exchange, Limits, Work};
use crate::json::{self, Object};
use crate::sync::Mutex;
use crate::wire::Reply;
use crate::wire::question::{Question, Retry};

/// One run of a handler.
pub(super) struct Round {
    /// The caller and the call that the state belongs to.
    binding: Digest,
    pub is_retry: bool,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// By key, the digest of a question and its answer if it has one. Travels in the state.
    questions: BTreeMap<String, (String, Option<Value>)>,
    /// By key, a result as JSON text. Travels in the state.
    remembered: Object,
    /// Answers that came without a state, and so without a record of what was asked.
    volunteered: Object,
    /// The `inputRequests` of this round.
    open: BTreeMap<String, Question>,
    /// Whether anything that decides the end of the round has changed since the last look.
    is_unsettled: bool,
    /// How many `remember`s the round must wait for.
    holds: usize,
    has_ended: bool,
    driver: Option<Waker>,
}

thread_local! {
    /// How many questions this thread has left open. Tells that a future being polled asked one.
    static LEFT_OPEN: Cell<u64> = const { Cell::new(0) };
}

/// Undoes an entry in the ledger when the future that made it ends or is dropped.
struct Undo<'a, F: Fn(&mut Ledger)>(&'a Round, F);

impl<F: Fn(&mut Ledger)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.0.change(&self.1);
    }
}

impl Round {
    pub fn resume(seal: &Seal, binding: Digest, retry: Retry) -> Result<Self, Error> {
        let is_retry = !retry.is_empty();
        let (sealed, mut answers) = retry.read()?;
        let mut ledger = Ledger::default();
        if let Some(sealed) = sealed {
            let mut state = seal.open(&sealed, &binding)?;
            ledger.remembered = json::object(state.remove("remembered").into());
            for (key, entry) in json::object(state.remove("questions").into()) {
                let digest = entry["digest"].as_str().unwrap_or_default().to_owned();
                let sealed_answer = json::object(entry).remove("answer");
                let answer = sealed_answer.or_else(|| answers.remove(&key));
                ledger.questions.insert(key, (digest, answer));
            }
        } else {
            ledger.volunteered = answers;
        }
        Ok(Self { binding, is_retry, ledger: Mutex::new(ledger) })
    }

    fn change(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.lock();
        change(&mut ledger);
        ledger.is_unsettled = true;
        let driver = if ledger.open.is_empty() { None } else { ledger.driver.take() };
        drop(ledger);
        driver.into_iter().for_each(Waker::wake);
    }

    /// Resolves at once if this very question has been answered, and otherwise never.
    pub async fn ask(&self, key: &str, question: Question) -> Value {
        let digest = BASE64_URL_SAFE_NO_PAD.encode(seal::digest(&[&json!(question)]));
        if let Some(answer) = self.record(key, digest) {
            return answer;
        }
        self.change(|ledger| drop(ledger.open.insert(key.into(), question)));
        let _open = Undo(self, |ledger| drop(ledger.open.remove(key)));
        LEFT_OPEN.set(LEFT_OPEN.get().wrapping_add(1));
        pending().await
    }

    /// Notes what `key` now asks, which voids an answer to anything else.
    fn record(&self, key: &str, digest: String) -> Option<Value> {
        let mut ledger = self.ledger.lock();
        let answer = match ledger.questions.remove(key) {
            Some((asked, answer)) => answer.filter(|_| asked == digest),
            None => ledger.volunteered.remove(key),
        };
        ledger.questions.insert(key.into(), (digest, answer.clone()));
        answer
    }

    pub fn recall(&self, key: &str) -> Option<String> {
        self.ledger.lock().remembered.get(key)?.as_str().map(str::to_owned)
    }

    /// Keeps the round from ending until `work` is done and its result is in the state.
    pub async fn remember(
        &self,
        key: &str,
        work: impl Future<Output = anyhow::Result<String>>,
    ) -> anyhow::Result<String> {
        self.change(|ledger| ledger.holds += 1);
        let mut hold = Some(Undo(self, |ledger| ledger.holds -= 1));
        // The result would be lost, and the next round would do the work again.
        if self.ledger.lock().has_ended {
            return Err(Error::cancelled().into());
        }
        let mut work = pin!(work);
        let text = poll_fn(|cx| {
            let before = LEFT_OPEN.get();
            let polled = work.as_mut().poll(cx);
            // Work that waits for an answer cannot finish in this round.
            if polled.is_pending() && LEFT_OPEN.get() != before {
                hold = None;
            }
            polled
        })
        .await?;
        self.ledger.lock().remembered.insert(key.into(), text.as_str().into());
        Ok(text)
    }

    /// The reply that ends the round, once questions are open and a further poll has added none.
    fn ending(&self, waker: &Waker, limits: &Limits) -> Option<Result<Reply, Error>> {
        let mut ledger = self.ledger.lock();
        ledger.driver = Some(waker.clone());
        if ledger.open.is_empty() || ledger.holds > 0 {
            return None;
        }
        if std::mem::take(&mut ledger.is_unsettled) {
            drop(ledger);
            waker.wake_by_ref();
            return None;
        }
        ledger.has_ended = true;
        let (requests, state) = (std::mem::take(&mut ledger.open), ledger.state());
        drop(ledger);
        Some(limits.seal.close(state, &self.binding).and_then(|state| {
            if state.len() >= limits.message_size {
                return Err(Error::internal(format!(
                    "the answers and remembered results take {} bytes, so a retry would exceed `max_message_size`",
                    state.len()
                )));
            }
            Ok(Reply::InputRequired { requests, state })
        }))
    }
}

impl Ledger {
    fn state(&self) -> Object {
        let questions = self.questions.iter().map(|(key, (digest, answer))| match answer {
            Some(answer) => (key.clone(), json!({ "digest": digest, "answer": answer })),
            None => (key.clone(), json!({ "digest": digest })),
        });
        let questions: Object = questions.collect();
        json::object(json!({ "questions": questions, "remembered": self.remembered }))
    }
}

/// Runs a handler's work, and answers and stops the request when its round is over.
pub(super) fn watch<T>(
    exchange: Arc<Exchange>,
    mut work: Work<T>,
) -> impl Future<Output = anyhow::Result<T>> {
    poll_fn(move |cx| {
        let polled = work.as_mut().poll(cx);
        if polled.is_pending()
            && !exchange.stopped.is_raised()
            && let Some(round) = exchange.dialogue().and_then(Dialogue::round)
            && let Some(reply) = round.ending(cx.waker(), &exchange.env().limits)
        {
            // Only a response to a legacy client ever has to wait.
            drop(exchange.finish(reply.as_ref().err().map(Error::to_string), reply));
            exchange.stop();
        }
        polled
    })
}
