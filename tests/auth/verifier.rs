//! The author's own verifier, and what becomes of the token.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use mcp::{Auth, Caller, Context};

use crate::client::Endpoint;
use crate::support::assert_mentions;
use crate::{RESOURCE, readable_tokens, server};

#[tokio::test]
async fn the_verifier_names_the_caller_and_its_errors_stay_private() {
    let endpoint = Endpoint::serve(server(readable_tokens())).await;
    let caller = endpoint.whoami("user.first.read").await.caller();
    assert_eq!(caller["subject"], "first");
    assert_eq!(caller["scopes"], serde_json::json!(["read"]));

    let refusal = endpoint.whoami("wrong-token").await;
    refusal.assert_invalid("not accepted");
    let everything = format!("{refusal:?}");
    assert!(!everything.contains("token table") && !everything.contains("wrong-token"));
    endpoint.whoami("user.").await.assert_invalid("no subject");
}

#[tokio::test]
async fn a_revoked_token_stops_working_within_its_session() {
    let revoked = Arc::new(AtomicBool::new(false));
    let is_revoked = revoked.clone();
    let auth = Auth::verifier(RESOURCE, move |_| {
        let caller = (!is_revoked.load(Ordering::SeqCst)).then(|| Caller::new("first"));
        async move { caller.context("revoked") }
    });
    let endpoint = Endpoint::serve(server(auth)).await;
    let session = endpoint.initialize("token").await;
    revoked.store(true, Ordering::SeqCst);
    let reply = endpoint.legacy("token", &session, "ping", serde_json::json!({})).await;
    reply.assert_invalid("not accepted");
}

#[tokio::test]
async fn a_verifier_that_fails_panics_or_hangs_gives_503() {
    let auth = Auth::verifier(RESOURCE, |token| async move {
        match token.as_str() {
            "fails" => Err(mcp::Error::internal("the database is down")).context("looking it up"),
            "panics" => panic!("a bug in the verifier"),
            "hangs" => std::future::pending().await,
            _ => Ok(Caller::new("first")),
        }
    });
    let endpoint = Endpoint::serve(server(auth.timeout(Duration::from_millis(20)))).await;
    for token in ["fails", "panics", "hangs"] {
        let reply = endpoint.whoami(token).await;
        reply.assert_unavailable();
        assert!(!reply.body.contains("database"));
    }
    endpoint.whoami("works").await.assert_accepted();
}

/// Put the request's credentials in a log and in an error.
#[mcp::tool]
async fn careless(ctx: Context) -> mcp::Result<String> {
    let header = ctx.headers().context("not on HTTP")?["authorization"].to_str()?;
    ctx.info(format!("logged {header}"));
    mcp::bail!("failed with {header}")
}

#[tokio::test]
async fn the_token_is_masked_in_logs_and_errors() {
    let endpoint = Endpoint::serve(server(readable_tokens()).tools(mcp::tools![careless])).await;
    let body = endpoint.call("user.first.k3Jx9", "careless").await.body;
    assert_mentions(&body, &["logged Bearer [redacted]", "failed with Bearer [redacted]"]);
    assert!(!body.contains("k3Jx9"), "{body}");
}
