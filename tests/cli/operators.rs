//! What a container needs: health, hosts and origins, and the wire trace.

use mcp::Client;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::{fixture, line_with, run, through_binary, url_of};

async fn answer_to(url: &str, request: &str) -> String {
    let mut socket = tokio::net::TcpStream::connect(url.split('/').nth(2).unwrap()).await.unwrap();
    socket.write_all(format!("{request}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn health_needs_no_token_or_known_host_and_the_rest_needs_both() {
    let options =
        ["--http", "127.0.0.1:0", "--allow-host", "a.test", "--allow-origin", "https://b.test"];
    let mut server = fixture(&options).env("FIXTURE", "guarded").spawn().unwrap();
    let url = url_of(&mut server).await;
    for (request, status) in [
        ("GET /healthz HTTP/1.1\r\nhost: pod.test", "200"),
        ("HEAD /healthz?probe HTTP/1.1\r\nhost: pod.test", "200"),
        ("POST /healthz HTTP/1.1\r\nhost: pod.test", "403"),
        ("GET /mcp HTTP/1.1\r\nhost: pod.test", "403"),
        ("GET /mcp HTTP/1.1\r\nhost: a.test\r\norigin: https://c.test", "403"),
        ("GET /mcp HTTP/1.1\r\nhost: a.test\r\norigin: https://b.test", "401"),
    ] {
        let answer = answer_to(&url, request).await;
        assert_eq!(&answer[9..12], status, "{request}");
        assert_eq!(answer.ends_with("\r\n\r\n"), status == "200", "only health has no body");
    }
}

#[tokio::test]
async fn the_trace_shows_both_directions_masked_and_cut_and_only_on_request() {
    let long = format!("text={}", "é".repeat(5000));
    let call = [
        "call",
        "echo",
        &long,
        r#"anything={"password":"hunter2","body":"[\"{\\\"token\\\":\\\"hunter2\\\"}\"]"}"#,
    ];
    assert!(!run(&mut through_binary(&call)).await.stderr.contains("jsonrpc"));
    let by_flag = run(&mut through_binary(&[&["--trace"], &call[..]].concat())).await;
    let by_variable = run(fixture(&call).env("RUST_LOG", "mcp::wire=trace")).await;
    for (ran, peer) in [(&by_flag, "server"), (&by_variable, "client")] {
        for part in [
            &*format!("to {peer}: {{"),
            &format!("from {peer}: {{"),
            "tools/call",
            "(10000 bytes)",
            "[redacted]",
            r#""result":"#,
        ] {
            assert!(ran.stderr.contains(part), "no {part} in {}", ran.stderr);
        }
        assert!(ran.success().contains("hunter2") && !ran.stderr.contains("hunter2"));
        assert!(!ran.stderr.contains(r#""progressToken":"[redacted]""#));
    }
}

#[tokio::test]
async fn on_http_the_trace_hides_the_token_in_json_and_in_streams() {
    let mut command = fixture(&["--http", "127.0.0.1:0"]);
    let mut server =
        command.env("FIXTURE", "guarded").env("RUST_LOG", "mcp::wire=trace").spawn().unwrap();
    let url = url_of(&mut server).await;
    let client = Client::builder().bearer_token("right-token").connect_http(&url).await.unwrap();
    client.call("echo", json!({"text": "marked right-token"})).await.unwrap();
    for direction in ["from client", "to client"] {
        let line = line_with(&mut server.stderr, "marked").await;
        assert!(line.contains(direction) && line.contains("marked [redacted]"), "{line}");
    }
    client.call("steps", ()).await.unwrap();
    assert!(line_with(&mut server.stderr, "notifications/progress").await.contains("to client"));
}
