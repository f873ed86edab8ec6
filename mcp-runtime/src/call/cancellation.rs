//! What a handler sees of its cancellation, and how it keeps work from being cut short.

use super::context::Context;
use super::driver;
use crate::error::Error;

tokio::task_local! {
    /// Set while a shield's work is polled. The driver's own mark also covers a plain `fn`.
    static IN_SHIELD: ();
}

impl Context {
    /// Whether the request was cancelled, timed out, or was cut short by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        self.exchange.stopped.is_raised()
    }

    /// Lets blocking code stop with `?`.
    ///
    /// # Errors
    /// If [`is_cancelled`](Self::is_cancelled).
    pub fn check_cancelled(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled), for work that the handler has spawned.
    /// After a normal return it never resolves.
    pub async fn cancelled(&self) {
        self.exchange.stopped.raised().await;
    }

    /// Runs work that must finish once it has begun, such as a payment.
    ///
    /// A cancellation or timeout that comes meanwhile takes effect when the work is done, though
    /// nothing more is sent from that moment. One that came before keeps the work from starting,
    /// unless it is inside another shield or in a task that the handler has spawned.
    ///
    /// ```
    /// /// Replace a file.
    /// #[mcp::tool(destructive)]
    /// async fn save(path: &str, text: &str, ctx: mcp::Context) -> std::io::Result<()> {
    ///     ctx.shield(async {
    ///         let draft = format!("{path}.draft");
    ///         tokio::fs::write(&draft, text).await?;
    ///         tokio::fs::rename(&draft, path).await
    ///     })
    ///     .await
    /// }
    /// ```
    pub async fn shield<F: IntoFuture>(&self, work: F) -> F::Output {
        driver::shield(&self.exchange, IN_SHIELD.scope((), async { work.await })).await
    }

    #[allow(dead_code, reason = "only `run` asks")]
    pub(crate) fn is_in_shield(&self) -> bool {
        IN_SHIELD.try_with(|()| ()).is_ok()
    }
}
