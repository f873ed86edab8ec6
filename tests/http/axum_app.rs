//! The `axum_app` example: the service mounted beside another route.

#[allow(dead_code, reason = "the test takes the place of `main`")]
#[path = "../../examples/axum_app.rs"]
mod example;

use http::Method;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::fixtures::listen;
use crate::support::{ERAS, LEGACY, MODERN};
use crate::web::{Endpoint, PATIENCE};

#[tokio::test]
async fn what_the_tool_publishes_is_on_the_web_and_open_streams_do_not_hold_up_the_end() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint::Socket(listener.local_addr().unwrap());
    let (stop, stopped) = oneshot::channel();
    let serving = tokio::spawn(example::serve(listener, stopped));

    for (number, revision) in ERAS.into_iter().enumerate() {
        let mut client = endpoint.connect(revision).await;
        client.set_log_level("info").await;
        let published = client.call("publish", json!({"text": revision.as_str()})).await;
        assert_eq!(published.log_lines(), [format!("info: Stored paste {number}")]);
        let page = client.http(Method::GET).path(&published.text()).send().await;
        assert_eq!(page.text().await, revision.as_str());
        assert_eq!(client.http(Method::GET).path("/pastes/9").send().await.status, 404);
    }

    let streams =
        [endpoint.connect(LEGACY).await.get().await, listen(&endpoint.client(MODERN)).await];
    assert!(streams.iter().all(|stream| stream.is_stream()));
    stop.send(()).unwrap();
    timeout(PATIENCE, serving).await.unwrap().unwrap().unwrap();
}
