//! The functions named by `complete = ..` and `list = ..`. A macro sees only their path, so their
//! return type tells whether they are async.

use std::future::{self, Ready};
use std::pin::pin;
use std::task::{self, Poll, Waker};

use super::returned::{Failure, keep_anyhow};
use super::{Last, Probe};
use crate::call::{Context, Work, run_blocking};

/// The type that a call would return. The call is not made.
pub fn returned_by<T>(_: impl FnOnce() -> T) -> Probe<T> {
    super::probe()
}

#[derive(Clone, Copy)]
pub struct Async;
#[derive(Clone, Copy)]
pub struct Blocking;

impl<F: Future> Probe<F> {
    pub fn manner(&self) -> Async {
        Async
    }
}

impl<T> Last<T> {
    pub fn manner(&self) -> Blocking {
        Blocking
    }
}

#[diagnostic::on_unimplemented(
    message = "this function cannot return `{Self}`",
    label = "it must return a list of `{T}`",
    note = "return `Vec<{T}>`, or a `Result` of that"
)]
pub trait Items<T> {
    fn into_items(self) -> anyhow::Result<Vec<T>>;
}

#[diagnostic::do_not_recommend]
impl<T, U: Into<T>> Items<T> for Vec<U> {
    fn into_items(self) -> anyhow::Result<Vec<T>> {
        Ok(self.into_iter().map(U::into).collect())
    }
}

#[diagnostic::do_not_recommend]
impl<T, U: Into<T>, E: Failure + 'static> Items<T> for Result<Vec<U>, E> {
    fn into_items(self) -> anyhow::Result<Vec<T>> {
        self.map_err(keep_anyhow)?.into_items()
    }
}

/// A call whose items are ready, or will be.
pub struct Pending<F, T, R>(F, fn(R) -> anyhow::Result<Vec<T>>);

impl<F: Future<Output = R>, T, R> Pending<F, T, R> {
    pub async fn items(self) -> anyhow::Result<Vec<T>> {
        (self.1)(self.0.await)
    }
}

impl Async {
    pub fn call<T, F: Future<Output = R>, R: Items<T>>(self, returned: F) -> Pending<F, T, R> {
        Pending(returned, R::into_items)
    }

    pub fn start<T>(
        self,
        _: Context,
        call: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Work<T> {
        Box::pin(call)
    }
}

type Listed<T> = anyhow::Result<Vec<T>>;

impl Blocking {
    /// Converts at once, because an error that is not `Send` may not be held across an await.
    pub fn call<T, R: Items<T>>(self, returned: R) -> Pending<Ready<Listed<T>>, T, Listed<T>> {
        Pending(future::ready(returned.into_items()), std::convert::identity)
    }

    /// A plain function may block. Its `call` awaits nothing else, so one poll finishes it.
    pub fn start<T: Send + 'static>(
        self,
        ctx: Context,
        call: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> Work<T> {
        let finish = move || match pin!(call).poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(items) => items,
            Poll::Pending => unreachable!("a plain function has nothing to wait for"),
        };
        run_blocking(ctx.exchange, Default::default(), Box::new(finish))
    }
}
