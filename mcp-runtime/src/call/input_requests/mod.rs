//! Questions to the client. `ask` is what a handler sees; this file decides how a question travels.

mod ask;
mod remember;
mod requests;
mod round;
mod seal;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

pub use remember::Memorable;
use requests::Requests;
use round::InputRound;
pub(crate) use seal::Seal;
#[cfg(feature = "tasks")]
pub(crate) use seal::random;

use super::{Exchange, Flag, Work, race};
use crate::model::Kind;
use crate::sync::Mutex;
use crate::wire::input_request::{self, InputRequest, Retry};
use crate::wire::{Method, Reply};
use crate::{CacheHint, Error, ErrorKind};

/// Stops a handler that asks or remembers in an endless loop.
const MOST_KEYS: usize = 10_000;

/// Empty unless a tool, prompt or resource is running for a client that answers questions.
#[derive(Default)]
pub(crate) struct Questions(OnceLock<Box<Dialogue>>);

struct Dialogue {
    channel: Channel,
    asked: Keys,
    remembered: Keys,
    /// Raised when the request has its outcome, after which no answer can be used.
    over: Flag,
}

enum Channel {
    /// Each question is a request to the client, and the handler waits.
    Requests(Requests),
    /// Questions end the request, and the client repeats it with the answers.
    Rounds(InputRound),
    /// In rounds until the call becomes a task. Then they are in its record, and the handler waits.
    #[cfg(feature = "tasks")]
    Task(InputRound, Arc<super::task::TaskChannel>),
}

/// The keys that this run of the handler has used.
///
/// A second use would find the first one's value in rounds, and so could loop for ever. It is
/// refused on every channel, so that the mistake shows with any client.
#[derive(Default)]
struct Keys(Mutex<BTreeSet<String>>);

impl Keys {
    fn claim(&self, key: &str) -> Result<(), Error> {
        let mut keys = self.0.lock();
        if keys.len() >= MOST_KEYS {
            return Err(Error::setup(format!("one call can use at most {MOST_KEYS} keys")));
        }
        if !keys.insert(key.into()) {
            return Err(Error::setup(format!(
                "the key `{key}` is used twice in one call; in a loop, add a counter to it"
            )));
        }
        Ok(())
    }

    fn release(&self, key: &str) {
        self.0.lock().remove(key);
    }
}

impl Dialogue {
    fn round(&self) -> Option<&InputRound> {
        match &self.channel {
            Channel::Rounds(round) => Some(round),
            #[cfg(feature = "tasks")]
            Channel::Task(round, _) => Some(round),
            Channel::Requests(_) => None,
        }
    }
}

impl Exchange {
    fn dialogue(&self) -> Option<&Dialogue> {
        self.questions.0.get().map(Box::as_ref)
    }

    /// Lets the handler ask. `uri` is empty unless a resource is read.
    pub fn open_questions(
        &self,
        kind: Kind,
        uri: &str,
        arguments: &Value,
        retry: Retry,
    ) -> Result<(), Error> {
        if retry.is_empty() && !input_request::can_be_asked(&self.meta) {
            return Ok(());
        }
        let channel = if input_request::asks_in_rounds(self.meta.revision) {
            let binding = seal::digest(&[
                &self.env().identity.info.name().into(),
                &self.origin.principal().into(),
                &Method::Invoke(kind).name().into(),
                &if uri.is_empty() { &*self.name } else { uri }.into(),
                arguments,
            ]);
            self.modern_channel(InputRound::resume(&self.env().limits.seal, binding, retry)?)
        } else {
            Channel::Requests(Requests::default())
        };
        let (asked, remembered, over) = Default::default();
        self.questions.0.get_or_init(|| Box::new(Dialogue { channel, asked, remembered, over }));
        Ok(())
    }

    fn modern_channel(&self, round: InputRound) -> Channel {
        #[cfg(feature = "tasks")]
        if let Some(channel) = self.channel() {
            return Channel::Task(round, channel.clone());
        }
        Channel::Rounds(round)
    }

    /// Makes the handler's work end the request once it can only wait for the next round.
    pub fn watch_questions<T: 'static>(self: &Arc<Self>, work: Work<T>) -> Work<T> {
        match self.dialogue().and_then(Dialogue::round) {
            Some(_) => Box::pin(round::watch(self.clone(), work)),
            None => work,
        }
    }

    /// The result of a retry may depend on answers, which no cache key covers.
    pub fn uncached_if_retry(&self, mut reply: Reply) -> Reply {
        if let Reply::Contents(_, hint) = &mut reply
            && self.dialogue().and_then(Dialogue::round).is_some_and(|round| round.is_retry)
        {
            *hint = CacheHint::default();
        }
        reply
    }

    /// Gives up on the open questions. The path must not have been closed yet, nor be locked.
    pub(super) fn end_questions(&self) {
        let Some(dialogue) = self.dialogue() else { return };
        if let Channel::Requests(requests) = &dialogue.channel {
            requests.withdraw_all(self);
        }
        dialogue.over.raise();
    }

    /// The client's result for a question, not yet checked.
    async fn ask(&self, key: &str, question: InputRequest) -> Result<Value, Error> {
        let dialogue = self.dialogue().ok_or_else(|| {
            Error::local(
                ErrorKind::Unsupported,
                "only a tool, prompt or resource can ask the client",
            )
        })?;
        if dialogue.over.is_raised() || self.stopped.is_raised() {
            return Err(Error::cancelled());
        }
        dialogue.asked.claim(key)?;
        let answer = async {
            match &dialogue.channel {
                Channel::Requests(requests) => requests.ask(self, question).await,
                Channel::Rounds(round) => Ok(round.ask(key, question).await),
                #[cfg(feature = "tasks")]
                Channel::Task(round, channel) => {
                    let text =
                        serde_json::value::to_raw_value(&question).map_err(Error::internal)?;
                    // A question that is still open when the task starts moves into it.
                    if !channel.wanted.is_raised()
                        && let Some(answer) =
                            race(round.ask(key, question), channel.wanted.raised()).await
                    {
                        return Ok(answer);
                    }
                    channel.ask(key, text).await
                }
            }
        };
        // Spawned, shielded and blocking askers are not dropped with the handler.
        let ended = race(self.stopped.raised(), dialogue.over.raised());
        race(answer, ended).await.ok_or_else(Error::cancelled)?
    }
}
