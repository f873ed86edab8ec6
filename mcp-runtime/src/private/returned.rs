//! What a handler returns: a value, or a `Result` of one.

use std::any::Any;
use std::error::Error as StdError;
use std::marker::PhantomData;

use super::app::App;
use super::value::{HandlerValue, Json, Plain, ResourceValue, ToolValue};
use super::{Draft, Last, Marker, Probe, Second};
use crate::error::{Error, describe};
use crate::handler::{Outcome, Prompt, Resource, Tool};

pub struct NoResult;
pub struct AnyhowResult;
pub struct BoxedResult;
pub struct OtherResult;

/// The one common error that does not convert `Into` a plain boxed one.
type SendableError = Box<dyn StdError + Send + Sync>;

/// Whether a return type is a `Result` (`W`), and the type of the value (`T`).
pub struct Unwrapped<W, T>(Marker<(W, T)>);

impl<T> Probe<Result<T, anyhow::Error>> {
    pub fn unwrapped(&self) -> Unwrapped<AnyhowResult, T> {
        Unwrapped(PhantomData)
    }
}

impl<T> Probe<Result<T, SendableError>> {
    pub fn unwrapped(&self) -> Unwrapped<BoxedResult, T> {
        Unwrapped(PhantomData)
    }
}

impl<T, E> Second<Result<T, E>> {
    pub fn unwrapped(&self) -> Unwrapped<OtherResult, T> {
        Unwrapped(PhantomData)
    }
}

impl<T> Last<T> {
    pub fn unwrapped(&self) -> Unwrapped<NoResult, T> {
        Unwrapped(PhantomData)
    }
}

impl<W, T> Unwrapped<W, T> {
    pub fn value(self) -> Probe<(W, T)> {
        super::probe()
    }
}

/// How a return type becomes an outcome. It names no lifetime, so a result may borrow.
pub struct Conversion<W, C>(Marker<(W, C)>);

impl<W, C> Clone for Conversion<W, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W, C> Copy for Conversion<W, C> {}

macro_rules! conversions {
    ($(impl[$($generics:tt)*] $probe:ty, $method:ident => $class:ty;)*) => {$(
        impl<W, $($generics)*> $probe {
            pub fn $method(&self) -> Conversion<W, $class> {
                Conversion(PhantomData)
            }
        }
    )*};
}

conversions! {
    impl[T: ToolValue] Probe<(W, T)>, of_tool => Plain<Tool>;
    impl[T] Last<(W, T)>, of_tool => Json<Tool>;
    impl[T] Last<(W, T)>, of_prompt => Plain<Prompt>;
    impl[T] Last<(W, T)>, of_app => Plain<App>;
    impl[T: ResourceValue] Probe<(W, T)>, of_resource => Plain<Resource>;
    impl[T] Second<(W, Option<T>)>, of_resource => Json<Option<Resource>>;
    impl[T] Last<(W, T)>, of_resource => Json<Resource>;
}

/// Implemented for the marker, not for `T`: where both bounds are on one type, rustc names this
/// trait instead of the one that the user's type lacks.
pub trait Returned<T, C> {
    fn declare(draft: &mut Draft);
    fn outcome(returned: T) -> anyhow::Result<Outcome>;
}

impl<W, C> Conversion<W, C> {
    /// The one place that asks for the return type's traits. rustc blames the probe, which
    /// generated code puts at that type.
    pub fn of<T>(self, _: Probe<T>) -> Converter<T>
    where
        W: Returned<T, C>,
    {
        Converter { declare: W::declare, outcome: W::outcome }
    }
}

pub struct Converter<T> {
    pub declare: fn(&mut Draft),
    pub outcome: fn(T) -> anyhow::Result<Outcome>,
}

impl<T: HandlerValue<C>, C> Returned<T, C> for NoResult {
    fn declare(draft: &mut Draft) {
        T::describe(draft);
    }

    fn outcome(returned: T) -> anyhow::Result<Outcome> {
        returned.into_answer()
    }
}

impl<T: HandlerValue<C>, C> Returned<anyhow::Result<T>, C> for AnyhowResult {
    fn declare(draft: &mut Draft) {
        T::describe(draft);
    }

    fn outcome(returned: anyhow::Result<T>) -> anyhow::Result<Outcome> {
        returned?.into_answer()
    }
}

impl<T: HandlerValue<C>, C> Returned<Result<T, SendableError>, C> for BoxedResult {
    fn declare(draft: &mut Draft) {
        T::describe(draft);
    }

    fn outcome(returned: Result<T, SendableError>) -> anyhow::Result<Outcome> {
        returned.map_err(|error| flatten(error))?.into_answer()
    }
}

impl<T: HandlerValue<C>, E: Failure, C> Returned<Result<T, E>, C> for OtherResult {
    fn declare(draft: &mut Draft) {
        T::describe(draft);
    }

    fn outcome(returned: Result<T, E>) -> anyhow::Result<Outcome> {
        returned.map_err(E::into_anyhow)?.into_answer()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the error of a handler",
    label = "the error type in this `Result`",
    note = "implement `std::error::Error` for it, or return `mcp::Result<T>` or `Result<T, String>`"
)]
pub trait Failure {
    fn into_anyhow(self) -> anyhow::Error;
}

#[diagnostic::do_not_recommend]
impl<E: Into<Box<dyn StdError>>> Failure for E {
    fn into_anyhow(self) -> anyhow::Error {
        flatten(self.into())
    }
}

/// An error need not be `Send`, so only its text and the protocol error in it are kept.
fn flatten(error: Box<dyn StdError>) -> anyhow::Error {
    match error.downcast::<Error>() {
        Ok(ours) => anyhow::Error::new(*ours),
        Err(error) => {
            // A `Drop` that panics while the `Display` is unwinding would abort the process.
            let error = std::mem::ManuallyDrop::new(error);
            let (text, chosen) = (describe(&**error), Error::chosen_in(&**error).cloned());
            drop(std::mem::ManuallyDrop::into_inner(error));
            match chosen {
                Some(chosen) => anyhow::Error::new(chosen).context(text),
                None => anyhow::Error::msg(text),
            }
        }
    }
}

/// Like [`Failure::into_anyhow`] where no probe has set anyhow's own error apart. Boxing that one
/// would hide the type of its outermost cause.
pub(super) fn keep_anyhow<E: Failure + 'static>(error: E) -> anyhow::Error {
    let mut error = Some(error);
    let own =
        (&mut error as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>().and_then(Option::take);
    own.or_else(|| error.map(E::into_anyhow)).expect("the error is in one place or the other")
}
