//! Results that outlast a round of questions.

use anyhow::Context as _;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dialogue::Dialogue;
use crate::call::Context;

/// What the work given to [`Context::remember`] may return: a value that is `Serialize` and
/// `Deserialize`, or a `Result` of one. `Shape` is inferred. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be remembered",
    note = "derive `Serialize` and `Deserialize` for it; a `Result` of such a type works too"
)]
pub trait Memorable<Shape>: sealed::Sealed<Shape> {
    /// What is remembered.
    type Value: Serialize + DeserializeOwned;

    #[doc(hidden)]
    fn into_result(self) -> anyhow::Result<Self::Value>;
}

mod sealed {
    pub trait Sealed<Shape> {}

    #[derive(Debug)]
    pub enum Plain {}
    #[derive(Debug)]
    pub enum Fallible {}

    impl<T> Sealed<Plain> for T {}
    impl<T, E> Sealed<Fallible> for Result<T, E> {}
}

impl<T: Serialize + DeserializeOwned> Memorable<sealed::Plain> for T {
    type Value = T;

    fn into_result(self) -> anyhow::Result<T> {
        Ok(self)
    }
}

impl<T, E> Memorable<sealed::Fallible> for Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: Into<anyhow::Error>,
{
    type Value = T;

    fn into_result(self) -> anyhow::Result<T> {
        self.map_err(Into::into)
    }
}

impl Context {
    /// Runs `work` once in a call, although the handler runs again after each round of questions.
    ///
    /// Its result travels as JSON in the sealed state, and a round does not end while it runs. A
    /// failure is not remembered. A client can replay a round, so a side effect still needs an
    /// idempotency key, which is a good thing to remember.
    ///
    /// # Errors
    /// The error of `work`; a result that JSON cannot carry; a key that this call has used before;
    /// a round that ended before the work began; work that waits for another task's question.
    pub async fn remember<Shape, M: Memorable<Shape>>(
        &self,
        key: &str,
        work: impl IntoFuture<Output = M>,
    ) -> anyhow::Result<M::Value> {
        let unfit = || format!("the result to remember as `{key}` does not survive as JSON");
        let work = async { serde_json::to_string(&work.await.into_result()?).with_context(unfit) };
        let text = match self.attached::<Dialogue>() {
            Some(dialogue) => {
                dialogue.remembered.claim(key)?;
                let text = match dialogue.round() {
                    Some(round) => round.remember(key, work).await,
                    None => work.await,
                };
                text.inspect_err(|_| dialogue.remembered.release(key))?
            }
            None => work.await?,
        };
        // Read back even when fresh, so that every round and every client sees the same value.
        serde_json::from_str(&text).with_context(unfit)
    }
}
