//! Servers that bend the rules of HTTP, and logins that take their time.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use mcp::{Answer, Client, ErrorKind};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{advance, pause, resume, sleep};

use crate::site::{Site, status, text_result};
use crate::{ERAS, LEGACY, MODERN, assert_fails, at, call, readable_tokens, server, soon};

/// An event stream that the test writes to, and the means to give it out once.
pub fn open_stream() -> (UnboundedSender<String>, impl Fn() -> Option<Response> + Send + Sync) {
    let (sender, mut receiver) = unbounded_channel::<String>();
    let events = futures_util::stream::poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|text| text.map(Ok::<_, Infallible>))
    });
    let response = Mutex::new(Some(
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response(),
    ));
    (sender, move || response.lock().unwrap().take())
}

pub fn event(message: &Value) -> String {
    format!("data: {message}\n\n")
}

/// Lets an hour pass at once, while no request is on its way.
async fn skip_an_hour() {
    sleep(Duration::from_millis(200)).await;
    pause();
    advance(Duration::from_secs(3600)).await;
    resume();
    sleep(Duration::from_millis(50)).await;
}

#[tokio::test]
async fn a_server_that_fails_on_the_probe_gets_one_handshake() {
    let failure =
        json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": "no handler"}}).to_string();
    for (code, body) in [
        (500, "Internal Server Error"),
        (500, &failure),
        (501, ""),
        (502, ""),
        (200, "<html>"),
        (202, ""),
    ] {
        let (site, body) = (Site::serve(server()).await, body.to_owned());
        site.on("server/discover", move |_| status(code, &body));
        assert_eq!(site.connect(Client::builder()).await.revision(), LEGACY, "{code}");
    }
    let site = Site::serve(server()).await;
    site.intercept(|_| Some(status(500, "out of order")));
    assert_fails(
        Client::builder().connect_http(&site.url).await,
        ErrorKind::Connection,
        "out of order",
    );
    assert_eq!(
        site.all().iter().map(|seen| &*seen.method).collect::<Vec<_>>(),
        ["server/discover", "initialize"]
    );
}

#[tokio::test]
async fn a_server_without_a_route_for_get_keeps_its_session() {
    let site = Site::serve(server()).await;
    site.on("GET", |_| status(404, "Cannot GET /mcp"));
    let client = site.connect(at(LEGACY)).await;
    site.wait_for(1, "ping").await;
    skip_an_hour().await;
    client.ping().await.unwrap();
    assert_eq!(site.seen("GET").len(), 1);
}

#[tokio::test]
async fn the_clock_stands_still_for_a_question_on_the_standing_stream() {
    let (site, (standing, give_standing), (answer, give_answer)) =
        (Site::serve(server()).await, open_stream(), open_stream());
    site.intercept(move |seen| match &*seen.method {
        "GET" => give_standing(),
        "tools/call" => give_answer(),
        _ => None,
    });
    let builder = at(LEGACY).timeout(Duration::MAX).on_elicit(async |_| {
        skip_an_hour().await;
        Ok(Answer::Declined)
    });
    let call = tokio::spawn(site.connect(builder).await.call("echo", ()).into_future());
    let request = site.wait_for(1, "tools/call").await.remove(0);
    let params =
        json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    standing
        .send(event(
            &json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}),
        ))
        .unwrap();
    while site.seen("POST").is_empty() && !call.is_finished() {
        sleep(Duration::from_millis(10)).await;
    }
    answer.send(event(&request.response(text_result("fine")))).unwrap();
    assert_eq!(call.await.unwrap().unwrap().text(), "fine");
}

/// Wait.
#[mcp::tool(task)]
async fn wait() {}

#[tokio::test]
async fn a_task_whose_id_is_on_its_way_when_the_call_is_dropped_is_cancelled() {
    let (site, (answer, give_answer)) =
        (Site::serve(server().tools(mcp::tools![wait])).await, open_stream());
    site.intercept(move |seen| (seen.method == "tools/call").then(&give_answer).flatten());
    let client = site.connect(at(MODERN)).await;
    let request = tokio::select! {
        _ = client.call("wait", ()) => panic!("nothing has answered it"),
        mut seen = site.wait_for(1, "tools/call") => seen.remove(0),
    };
    answer.send(event(&request.response(json!({"resultType": "task", "taskId": "7"})))).unwrap();
    assert_eq!(site.wait_for(1, "tasks/cancel").await[0].body["params"]["taskId"], "7");
}

#[tokio::test]
async fn no_clock_runs_while_the_provider_logs_in() {
    for era in ERAS {
        let site = Site::serve(server().auth(readable_tokens())).await;
        let kept = Arc::new(Mutex::new(""));
        let client = site.connect(at(era).token_provider(move |request| {
            let kept = kept.clone();
            async move {
                if request.challenge().is_some() {
                    skip_an_hour().await;
                    *kept.lock().unwrap() = "user.ada";
                }
                Ok(kept.lock().unwrap().to_string())
            }
        }));
        assert_eq!(call(&client.await, "whoami").await, "ada");
    }
}

#[tokio::test]
async fn ten_refusals_at_once_share_one_login_however_that_ends() {
    for (era, succeeds) in [(LEGACY, true), (MODERN, true), (MODERN, false)] {
        let site = Site::serve(server().auth(readable_tokens())).await;
        let (kept, logins) = (Arc::new(Mutex::new("user.ada")), Arc::new(AtomicU32::new(0)));
        let shared = (site.clone(), kept.clone(), logins.clone());
        let builder = at(era).token_provider(move |request| {
            let (site, kept, logins) = shared.clone();
            async move {
                if request.challenge().is_some() {
                    logins.fetch_add(1, SeqCst);
                    site.wait_for(10, "tools/call").await;
                    anyhow::ensure!(succeeds, "the person said no");
                    *kept.lock().unwrap() = "user.bo";
                }
                Ok(kept.lock().unwrap().to_string())
            }
        });
        let client = site.connect(builder).await;
        *kept.lock().unwrap() = "expired";
        for outcome in
            soon(join_all((0..10).map(|_| client.call("whoami", ()).into_future()))).await
        {
            match succeeds {
                true => assert_eq!(outcome.unwrap().text(), "bo"),
                false => drop(assert_fails(outcome, ErrorKind::Unauthorized, "said no")),
            }
        }
        assert_eq!(logins.load(SeqCst), 1);
    }
}
