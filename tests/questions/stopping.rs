//! Nobody is left waiting for an answer that cannot come, or for a question that nobody needs.

use std::time::Duration;

use mcp::{Context, ErrorKind, Server, Tool};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::client::{Client, keys};
use crate::support::{ERAS, LEGACY, MODERN, assert_mentions};
use crate::{name, oblige, run, serving, two_steps};

const SECOND: Duration = Duration::from_secs(1);

/// Ask from a thread.
#[mcp::tool(name = "run")]
fn blocking(ctx: Context) -> mcp::Result<String> {
    tokio::runtime::Handle::current().block_on(name(&ctx, "who"))
}

#[tokio::test(flavor = "multi_thread")]
async fn blocking_spawned_and_shielded_code_can_ask() {
    for revision in ERAS {
        for server in [
            Server::new("questions", "1.0.0").tools(mcp::tools![blocking]),
            serving(
                |ctx| async move { tokio::spawn(async move { name(&ctx, "who").await }).await? },
            ),
            serving(|ctx| async move { ctx.shield(name(&ctx, "who")).await }),
        ] {
            // An asker that still waited would hold up the shutdown for longer than the peer waits.
            let mut client = Client::connect(server.drain_period(SECOND * 600), revision).await;
            assert_eq!(client.run().await.text(), "WHO");
            assert_eq!(client.peer.close().await.len(), 0);
        }
    }
}

/// Asks from a task that outlives the handler, and reports the kind of error that it gets.
fn with_stray_asker(returns: bool) -> (Server, mpsc::Receiver<ErrorKind>) {
    let (report, reports) = mpsc::channel(1);
    let server = serving(move |ctx| {
        let report = report.clone();
        async move {
            tokio::spawn(
                async move { report.send(ctx.roots("in").await.unwrap_err().kind()).await },
            );
            tokio::task::yield_now().await;
            if !returns {
                std::future::pending::<()>().await;
            }
            Ok("done".into())
        }
    });
    (server, reports)
}

#[tokio::test(start_paused = true)]
async fn a_spawned_asker_is_released_when_the_request_ends() {
    for (revision, returns) in [(LEGACY, true), (MODERN, true), (MODERN, false)] {
        let (server, mut reports) = with_stray_asker(returns);
        let mut client = Client::connect(server, revision).await;
        let result = client.round(run()).await;
        assert_eq!(result.get("content").is_some(), returns, "{result}");
        assert_eq!(timeout(SECOND, reports.recv()).await, Ok(Some(ErrorKind::Cancelled)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_releases_the_asker_and_nothing_follows_it() {
    let (server, mut reports) = with_stray_asker(false);
    let mut client = Client::connect(server, LEGACY).await;
    let id = client.start("tools/call", run()).await;
    let question = client.peer.next().await;
    client.peer.cancel(&id).await;
    assert_eq!(timeout(SECOND, reports.recv()).await, Ok(Some(ErrorKind::Cancelled)));
    client.reply(&question, oblige(&question)).await;
    client.peer.assert_silent().await;
}

#[tokio::test(start_paused = true)]
async fn a_question_that_is_given_up_is_withdrawn_before_the_result() {
    let impatient = serving(|ctx| async move { timeout(SECOND, name(&ctx, "who")).await? });
    let limited = Tool::new("run", "Asks.", json!({"type": "object"}), |_, ctx| async move {
        name(&ctx, "who").await
    });
    for server in [impatient, Server::new("questions", "1.0.0").tools([limited.timeout(SECOND)])] {
        let call = Client::connect(server, LEGACY).await.once(run()).await;
        assert!(call.is_error());
        assert_eq!(call.methods()[..2], ["elicitation/create", "notifications/cancelled"]);
        let withdrawn = json!({"requestId": call.notifications[0]["id"]});
        assert_eq!(call.params_of("notifications/cancelled"), [&withdrawn]);
    }
}

#[tokio::test]
async fn an_answered_question_is_not_withdrawn() {
    let call = Client::connect(two_steps(), LEGACY).await.run().await;
    assert_eq!(call.methods(), [] as [&str; 0]);
}

#[tokio::test]
async fn a_dropped_question_is_left_out_of_the_round() {
    let server = serving(|ctx| async move {
        tokio::select! {
            biased;
            early = name(&ctx, "dropped") => early,
            () = async {} => name(&ctx, "kept").await,
        }
    });
    assert_eq!(keys(&Client::connect(server, MODERN).await.round(run()).await), ["kept"]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_input_fails_an_open_question() {
    let mut client = Client::connect(two_steps(), LEGACY).await;
    let id = client.start("tools/call", run()).await;
    client.peer.next().await;
    client.peer.close_input();
    assert_mentions(&client.peer.finish(&id).await.failure(), &["can no longer answer"]);
}
