//! A server whose Redis never answers. `tests/interop/run replicas` has the tests with a real one.

use std::net::TcpListener;

use serde_json::json;

use crate::fixtures::*;
use crate::support::MODERN;
use crate::web::Endpoint;

#[tokio::test(start_paused = true)]
async fn calls_work_and_the_listeners_of_every_clone_hear_a_change_once() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let plain = server();
    let shared = plain.clone().redis(format!("redis://{}", silent.local_addr().unwrap()));
    let handle = plain.handle();
    let mut streams = Vec::new();
    for server in [plain, shared.clone(), shared] {
        let client = Endpoint::in_process(server).connect(MODERN).await;
        assert_eq!(client.call("echo", json!({"text": "up"})).await.text(), "up");
        streams.push((listen(&client).await, client));
    }
    handle.add_tools([tool_named("late")]).unwrap();
    for (stream, _) in &mut streams {
        assert_eq!(methods(&stream.until_quiet(SECOND * 5).await), [TOOLS_CHANGED]);
    }
}

#[tokio::test]
async fn a_malformed_url_stops_the_start_and_is_not_repeated() {
    for url in ["hunter2", "http://:hunter2@127.0.0.1:0", "redis://:hunter2@127.0.0.1:0/first"] {
        let server = server().redis(url);
        assert!(!format!("{server:?}").contains("hunter2"));
        let error = server.try_http_service().unwrap_err();
        assert_eq!(error.kind(), mcp::ErrorKind::Setup);
        assert!(error.to_string().contains("`redis` takes a URL"));
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}
