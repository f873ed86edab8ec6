//! Bearer tokens, and a provider that renews them.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use mcp::{ClientBuilder, ErrorKind};
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::site::Site;
use crate::{ERAS, assert_fails, at, call, drain, readable_tokens, recorder, server};

/// Open the sluice.
#[mcp::tool(scopes = ["sluice"])]
async fn open() -> &'static str {
    "opened"
}

async fn site() -> Site {
    Site::serve(server().tools(mcp::tools![open]).auth(readable_tokens())).await
}

/// Gives the token in `kept`, and puts `renewed` there after each challenge, which it records.
fn renewing(
    builder: ClientBuilder,
    kept: Arc<Mutex<&'static str>>,
    renewed: &'static str,
) -> (ClientBuilder, UnboundedReceiver<String>) {
    let (record, challenges) = recorder();
    let builder = builder.token_provider(move |request| {
        let mut token = kept.lock().unwrap();
        if let Some(challenge) = request.challenge() {
            record(format!("{} {challenge}", request.url()));
            *token = renewed;
        }
        std::future::ready(Ok(token.to_string()))
    });
    (builder, challenges)
}

#[tokio::test]
async fn a_missing_or_wrong_token_is_refused_without_a_second_try() {
    for era in ERAS {
        for builder in [at(era), at(era).bearer_token("k3Jx9")] {
            let site = site().await;
            let outcome = builder.connect_http(&site.url).await;
            assert!(!assert_fails(outcome, ErrorKind::Unauthorized, "401").contains("k3Jx9"));
            assert_eq!(site.all().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_login_can_start_from_the_first_challenge() {
    for era in ERAS {
        let site = site().await;
        let (builder, mut challenges) = renewing(at(era), Arc::default(), "user.ada");
        assert_eq!(call(&site.connect(builder).await, "whoami").await, "ada");
        assert_eq!(site.all()[0].header("authorization"), None);
        let [challenge] = &drain(&mut challenges)[..] else { panic!("not one challenge") };
        assert!(challenge.starts_with(&site.url) && challenge.contains("resource_metadata="));
    }
}

#[tokio::test]
async fn a_token_that_expires_or_lacks_a_scope_is_renewed_and_the_call_sent_again() {
    for era in ERAS {
        for (stale, words) in [("expired", "invalid_token"), ("user.ada", "insufficient_scope")] {
            let (site, kept) = (site().await, Arc::new(Mutex::new("user.ada")));
            let (builder, mut challenges) = renewing(at(era), kept.clone(), "user.ada.sluice");
            let client = site.connect(builder).await;
            *kept.lock().unwrap() = stale;
            assert_eq!(call(&client, "open").await, "opened");
            assert_eq!(site.seen("tools/call").len(), 2);
            let challenges = drain(&mut challenges);
            assert!(challenges.len() == 1 && challenges[0].contains(words), "{challenges:?}");
        }
    }
}

#[tokio::test]
async fn a_provider_of_ever_new_bad_tokens_gets_one_more_try() {
    for era in ERAS {
        let (site, count) = (site().await, AtomicU32::new(0));
        let provider =
            move |_| std::future::ready(Ok(format!("user.ada.{}", count.fetch_add(1, SeqCst))));
        let client = site.connect(at(era).token_provider(provider)).await;
        assert_fails(client.call("open", json!({})).await, ErrorKind::Unauthorized, "403");
        assert_eq!(site.seen("tools/call").len(), 2);
    }
}

#[tokio::test]
async fn nothing_is_sent_if_the_provider_fails_or_gives_no_usable_token() {
    let site = site().await;
    for era in ERAS {
        let failing = at(era).token_provider(|_| async { mcp::bail!("the keychain is locked") });
        assert_fails(failing.connect_http(&site.url).await, ErrorKind::Unauthorized, "keychain");
        let outcome = at(era).bearer_token("k3Jx9\n").connect_http(&site.url).await;
        assert!(!assert_fails(outcome, ErrorKind::Unauthorized, "line break").contains("k3Jx9"));
    }
    assert!(site.all().is_empty());
}

#[derive(serde::Serialize, mcp::Notification)]
#[notification(method = "tides/turned")]
struct Turned {}

#[tokio::test]
async fn a_notification_outlives_its_token_and_its_session() {
    for era in ERAS {
        let (site, kept) = (site().await, Arc::new(Mutex::new("user.ada")));
        let client = site.connect(renewing(at(era), kept.clone(), "user.ada").0).await;
        *kept.lock().unwrap() = "expired";
        site.replace(server().auth(readable_tokens()));
        client.notify(&Turned {}).await.unwrap();
    }
}

/// Count the client's roots.
#[mcp::tool]
async fn roots(ctx: mcp::Context) -> mcp::Result<usize> {
    Ok(ctx.roots("roots").await?.len())
}

#[tokio::test]
async fn an_answer_outlives_its_token() {
    let site = Site::serve(server().tools(mcp::tools![roots]).auth(readable_tokens())).await;
    let kept = Arc::new(Mutex::new("user.ada"));
    let (builder, mut challenges) = renewing(at(crate::LEGACY), kept.clone(), "user.ada");
    let client = site.connect(builder.roots([mcp::Root::new("file:///srv")])).await;
    site.intercept(move |seen| {
        if seen.method == "tools/call" {
            *kept.lock().unwrap() = "expired";
        }
        None
    });
    assert_eq!(crate::soon(call(&client, "roots")).await, "1");
    assert_eq!(drain(&mut challenges).len(), 1);
}

#[tokio::test]
async fn a_call_that_is_dropped_during_a_login_is_not_cancelled_at_the_server() {
    for era in ERAS {
        let (site, (record, mut logins)) = (site().await, recorder());
        let builder = at(era).token_provider(move |request| {
            let is_login = request.challenge().is_some();
            if is_login {
                record(());
            }
            async move {
                if is_login {
                    std::future::pending::<()>().await;
                }
                Ok("user.ada".to_owned())
            }
        });
        let client = site.connect(builder).await;
        tokio::select! {
            outcome = client.call("open", ()).into_future() => panic!("it ended: {outcome:?}"),
            _ = logins.recv() => {}
        }
        client.close().await;
        assert_eq!(site.seen("notifications/cancelled").len(), 0);
    }
}
