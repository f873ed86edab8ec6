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
use crate::wire::input_request::{InputRequest, Retry};

/// One run of a handler.
pub(super) struct InputRound {
    /// The caller and the call that the state belongs to.
    binding: Digest,
    pub is_retry: bool,
    data: Mutex<RequestStateData>,
}

#[derive(Default)]
struct RequestStateData {
    /// By key, the digest of a question and its answer if it has one. Travels in the state.
    questions: BTreeMap<String, (String, Option<Value>)>,
    /// By key, a result as JSON text. Travels in the state.
    remembered: Object,
    /// Answers that came without a state, and so without a record of what was asked.
    volunteered: Object,
    /// The `inputRequests` of this round.
    open: BTreeMap<String, InputRequest>,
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
struct Undo<'a, F: Fn(&mut RequestStateData)>(&'a InputRound, F);

impl<F: Fn(&mut RequestStateData)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.0.change(&self.1);
    }
}

impl InputRound {
    pub fn resume(seal: &Seal, binding: Digest, retry: Retry) -> Result<Self, Error> {
        let is_retry = !retry.is_empty();
        let (sealed, mut answers) = retry.read()?;
        let mut data = RequestStateData::default();
        if let Some(sealed) = sealed {
            let mut state = seal.open(&sealed, &binding)?;
            data.remembered = json::object(state.remove("remembered").into());
            for (key, entry) in json::object(state.remove("questions").into()) {
                let digest = entry["digest"].as_str().unwrap_or_default().to_owned();
                let sealed_answer = json::object(entry).remove("answer");
                let answer = sealed_answer.or_else(|| answers.remove(&key));
                data.questions.insert(key, (digest, answer));
            }
        } else {
            data.volunteered = answers;
        }
        Ok(Self { binding, is_retry, data: Mutex::new(data) })
    }

    fn change(&self, change: impl FnOnce(&mut RequestStateData)) {
        let mut data = self.data.lock();
        change(&mut data);
        data.is_unsettled = true;
        let driver = if data.open.is_empty() { None } else { data.driver.take() };
        drop(data);
        driver.into_iter().for_each(Waker::wake);
    }

    /// Resolves at once if this very question has been answered, and otherwise never.
    pub async fn ask(&self, key: &str, question: InputRequest) -> Value {
        let digest = BASE64_URL_SAFE_NO_PAD.encode(seal::digest(&[&json!(question)]));
        if let Some(answer) = self.record(key, digest) {
            return answer;
        }
        self.change(|data| drop(data.open.insert(key.into(), question)));
        let _open = Undo(self, |data| drop(data.open.remove(key)));
        LEFT_OPEN.set(LEFT_OPEN.get().wrapping_add(1));
        pending().await
    }

    /// Notes what `key` now asks, which voids an answer to anything else.
    fn record(&self, key: &str, digest: String) -> Option<Value> {
        let mut data = self.data.lock();
        let answer = match data.questions.remove(key) {
            Some((asked, answer)) => answer.filter(|_| asked == digest),
            None => data.volunteered.remove(key),
        };
        data.questions.insert(key.into(), (digest, answer.clone()));
        answer
    }

    pub fn recall(&self, key: &str) -> Option<String> {
        self.data.lock().remembered.get(key)?.as_str().map(str::to_owned)
    }

    /// Keeps the round from ending until `work` is done and its result is in the state.
    pub async fn remember(
        &self,
        key: &str,
        work: impl Future<Output = anyhow::Result<String>>,
    ) -> anyhow::Result<String> {
        self.change(|data| data.holds += 1);
        let mut hold = Some(Undo(self, |data| data.holds -= 1));
        // The result would be lost, and the next round would do the work again.
        if self.data.lock().has_ended {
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
        self.data.lock().remembered.insert(key.into(), text.as_str().into());
        Ok(text)
    }

    /// The reply that ends the round, once questions are open and a further poll has added none.
    fn ending(&self, waker: &Waker, limits: &Limits) -> Option<Result<Reply, Error>> {
        let mut data = self.data.lock();
        data.driver = Some(waker.clone());
        if data.open.is_empty() || data.holds > 0 {
            return None;
        }
        if std::mem::take(&mut data.is_unsettled) {
            drop(data);
            waker.wake_by_ref();
            return None;
        }
        data.has_ended = true;
        let (requests, state) = (std::mem::take(&mut data.open), data.state());
        drop(data);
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

impl RequestStateData {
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
