//! What the programs that check our client have in common.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

pub const PATIENCE: Duration = Duration::from_secs(30);

macro_rules! ensure_eq {
    ($found:expr, $expected:expr) => {
        match (&$found, &$expected) {
            (found, expected) => {
                anyhow::ensure!(found == expected, "{found:?} is not {expected:?}")
            }
        }
    };
}

pub fn drain<T>(receiver: &mut UnboundedReceiver<T>) -> Vec<T> {
    std::iter::from_fn(|| receiver.try_recv().ok()).collect()
}

/// Prints "ok TITLE" or "FAILED TITLE", and returns whether the check passed.
pub async fn report(title: String, check: impl Future<Output = mcp::Result<()>>) -> bool {
    let outcome =
        tokio::time::timeout(PATIENCE, check).await.unwrap_or_else(|late| Err(late.into()));
    match &outcome {
        Ok(()) => println!("ok {title}"),
        Err(error) => println!("FAILED {title}\n    {error:#}"),
    }
    outcome.is_ok()
}
