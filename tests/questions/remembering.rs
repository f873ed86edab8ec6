//! Work that runs once, however many rounds there are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use mcp::{Context, Server};
use tokio::time::sleep;

use crate::client::Client;
use crate::support::{ERAS, MODERN, assert_mentions};
use crate::{name, run, serving};

#[derive(Clone, Default)]
struct Quotes(Arc<AtomicU32>);

impl Quotes {
    /// Counts when it starts, so that a fetch that is cut short and repeated shows.
    async fn fetch(&self) -> std::io::Result<u32> {
        let quote = self.0.fetch_add(1, SeqCst) + 1;
        sleep(Duration::from_secs(5)).await;
        Ok(quote)
    }
}

fn with_quotes<F>(run: fn(Context, Quotes) -> F) -> Server
where
    F: Future<Output = mcp::Result<String>> + Send + 'static,
{
    let quotes = Quotes::default();
    serving(move |ctx| run(ctx, quotes.clone()))
}

#[tokio::test(start_paused = true)]
async fn a_result_is_kept_for_the_call_and_no_longer() {
    for revision in ERAS {
        let server = with_quotes(|ctx, quotes| async move {
            let quote = ctx.remember("quote", quotes.fetch()).await?;
            Ok(format!("{quote} {} {}", name(&ctx, "a").await?, name(&ctx, "b").await?))
        });
        let mut client = Client::connect(server, revision).await;
        assert_eq!(client.run().await.text(), "1 A B");
        assert_eq!(client.run().await.text(), "2 A B");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_waits_for_running_work() {
    let server = with_quotes(|ctx, quotes| async move {
        let (who, quote) = tokio::join!(name(&ctx, "a"), ctx.remember("quote", quotes.fetch()));
        Ok(format!("{} {}", who?, quote?))
    });
    assert_eq!(Client::connect(server, MODERN).await.run().await.text(), "A 1");
}

#[tokio::test(start_paused = true)]
async fn remembered_work_may_itself_ask() {
    for revision in ERAS {
        let server = with_quotes(|ctx, quotes| async move {
            let work =
                async { mcp::Result::<_>::Ok((name(&ctx, "a").await?, quotes.fetch().await?)) };
            let (who, quote) = ctx.remember("signed", work).await?;
            Ok(format!("{who} {quote} {}", name(&ctx, "b").await?))
        });
        assert_eq!(Client::connect(server, revision).await.run().await.text(), "A 1 B");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_remembered_and_frees_its_key() {
    for revision in ERAS {
        let server = with_quotes(|ctx, quotes| async move {
            let failed = ctx.remember("quote", async { "x".parse::<u32>() }).await;
            let quote = match failed {
                Ok(remembered) => remembered,
                Err(_) => ctx.remember("quote", quotes.fetch()).await?,
            };
            Ok(format!("{quote} {}", name(&ctx, "a").await?))
        });
        assert_eq!(Client::connect(server, revision).await.run().await.text(), "1 A");
    }
}

#[tokio::test]
async fn a_value_that_json_cannot_carry_fails_at_once_in_both_eras() {
    for revision in ERAS {
        let server = serving(|ctx| async move {
            Ok(ctx.remember("rate", async { f64::NAN }).await?.to_string())
        });
        let failure = Client::connect(server, revision).await.run().await.failure();
        assert_mentions(&failure, &["`rate`", "JSON"]);
    }
}

#[tokio::test]
async fn a_state_too_large_to_come_back_is_not_sent() {
    let server = serving(|ctx| async move {
        ctx.remember("page", async { "x".repeat(4096) }).await?;
        name(&ctx, "a").await
    });
    let refused = Client::connect(server.max_message_size(4096), MODERN).await.once(run()).await;
    assert_mentions(&refused.error().to_string(), &["-32603", "max_message_size"]);
}

#[tokio::test]
async fn endless_keys_are_refused() {
    let server = serving(|ctx| async move {
        for n in 0..=10_000 {
            ctx.remember(&n.to_string(), async {}).await?;
        }
        Ok("unbounded".into())
    });
    assert_mentions(&Client::connect(server, MODERN).await.run().await.failure(), &["10000 keys"]);
}

#[tokio::test(start_paused = true)]
async fn work_does_not_begin_once_its_round_has_ended() {
    let server = with_quotes(|ctx, quotes| async move {
        let late = ctx.shield(async {
            sleep(Duration::from_secs(1)).await;
            ctx.remember("quote", quotes.fetch()).await
        });
        let (who, quote) = tokio::join!(name(&ctx, "a"), late);
        Ok(format!("{} {} {}", who?, quote?, quotes.0.load(SeqCst)))
    });
    assert_eq!(Client::connect(server, MODERN).await.run().await.text(), "A 1 1");
}

#[tokio::test(start_paused = true)]
async fn work_that_waits_for_another_tasks_question_is_an_error_and_no_hang() {
    let server = serving(|ctx| async move {
        let asker = ctx.clone();
        let asking = tokio::spawn(async move { name(&asker, "a").await });
        ctx.remember("who", async { asking.await? }).await
    });
    let failure = Client::connect(server, MODERN).await.run().await;
    assert_mentions(&failure.response.to_string(), &["`who`", "spawned task", "before `remember`"]);
}

#[tokio::test(start_paused = true)]
async fn long_work_that_moves_may_run_beside_another_tasks_question() {
    let server = serving(|ctx| async move {
        let asker = ctx.clone();
        let asking = tokio::spawn(async move { name(&asker, "a").await });
        let work = async {
            for _ in 0..10 {
                sleep(Duration::from_secs(2)).await;
            }
        };
        ctx.remember("slow", work).await?;
        asking.await?
    });
    assert_eq!(Client::connect(server, MODERN).await.run().await.text(), "A");
}
