//! Bounds on what a caller can make the server hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::*;
use crate::support::{ERAS, MODERN, assert_mentions};
use crate::web::{Client, Draft, Endpoint, PATIENCE};

/// A request whose body is 100 spaces after each pause, for ever, and the count of bytes taken.
fn endless(client: &Client, pause: Duration) -> (Draft, Arc<AtomicUsize>) {
    let taken = Arc::new(AtomicUsize::new(0));
    let chunks = stream::unfold(taken.clone(), move |taken| async move {
        sleep(pause).await;
        taken.fetch_add(100, Ordering::Relaxed);
        Some((Ok(Frame::data(Bytes::from_static(&[b' '; 100]))), taken))
    });
    let mut draft = client.draft("tools/list", json!({}));
    *draft.request.body_mut() = StreamBody::new(chunks).boxed_unsync();
    (draft, taken)
}

#[tokio::test]
async fn a_body_may_reach_the_limit_but_not_pass_it() {
    let (endpoint, _serving) = Endpoint::listen(server().max_message_size(1000)).await;
    for revision in ERAS {
        let client = endpoint.connect(revision).await;
        let request = client.build("tools/list", json!({}));
        let padded =
            |size: usize| client.post(&request).body(format!("{:size$}", request.to_string()));
        let reply = padded(1001).send().await;
        assert_eq!(reply.status, 413);
        assert_mentions(&reply.text().await, &["max_message_size"]);
        assert_eq!(padded(1000).send().await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unknown_length_is_read_no_further_than_the_limit() {
    let client = Endpoint::in_process(server().max_message_size(1000)).client(MODERN);
    let (request, taken) = endless(&client, Duration::from_millis(1));
    assert_eq!(request.send().await.status, 413);
    assert_eq!(taken.load(Ordering::Relaxed), 1100);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_trickles_runs_out_of_time() {
    for (server, limit) in [(server(), 30), (server().body_timeout(5 * SECOND), 5)] {
        let start = Instant::now();
        let reply = endless(&Endpoint::in_process(server).client(MODERN), SECOND).0.send().await;
        assert_eq!((reply.status, start.elapsed()), (408, limit * SECOND));
        assert_mentions(&reply.text().await, &["body_timeout"]);
    }
}

#[tokio::test]
async fn a_head_that_never_ends_loses_its_connection() {
    let (endpoint, _serving) = Endpoint::listen(server().body_timeout(SECOND / 10)).await;
    let Endpoint::Socket(address) = endpoint else { unreachable!() };
    for sent in ["", "POST /mcp HTTP/1.1\r\nHost: local"] {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(sent.as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        assert!(timeout(PATIENCE / 4, socket.read_to_end(&mut answer)).await.is_ok(), "{sent:?}");
    }
}

#[tokio::test]
async fn headers_past_the_limit_get_431() {
    for limit in [2000, 16_000] {
        let client = Endpoint::listen(server().max_header_size(limit)).await.0.client(MODERN);
        let padded = |size| client.draft("tools/list", json!({})).header("x-pad", "a".repeat(size));
        assert_eq!(padded(limit + 1).send().await.status, 431, "{limit}");
        assert_eq!(padded(limit - 500).send().await.status, 200, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_are_bounded_across_callers() {
    for revision in ERAS {
        let (server, probe) = probed();
        let endpoint = Endpoint::in_process(server.max_in_flight(1));
        let (ann, bob) = (endpoint.connect(revision).await, endpoint.connect(revision).await);
        let (held, _) = start_chatty(&ann, "a").await;
        let refused = bob.call("echo", json!({"text": "b"})).await;
        assert_mentions(&refused.error().to_string(), &["max_in_flight"]);
        probe.release();
        held.finish().await;
        assert_eq!(bob.call("echo", json!({"text": "b"})).await.text(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_listen_stream_gives_its_place_back() {
    let client = Endpoint::in_process(server().max_in_flight(1)).client(MODERN);
    for _ in 0..3 {
        drop(listen(&client).await);
        sleep(SECOND).await;
    }
    assert_eq!(client.call("echo", json!({"text": "a"})).await.text(), "a");
}

#[tokio::test(start_paused = true)]
async fn extreme_periods_do_no_harm() {
    for period in [Duration::MAX, Duration::ZERO] {
        let server = server().keep_alive_interval(period).session_idle_timeout(Duration::MAX);
        let endpoint = Endpoint::in_process(server.body_timeout(Duration::MAX));
        for revision in ERAS {
            let client = endpoint.connect(revision).await;
            assert_eq!(client.call("nap", json!({"seconds": 1})).await.text(), "rested");
        }
    }
    let client = Endpoint::listen(server().body_timeout(Duration::MAX)).await.0.client(MODERN);
    tokio::time::resume();
    assert_eq!(status_of_list(&client).await, 200);
}
