//! The HTTP+SSE transport of 2024-11-05. `tests/interop` runs it against the official server.

use mcp::{Client, ErrorKind, Revision};
use serde_json::json;

use crate::habits::{event, open_stream};
use crate::site::{Site, status, text_result};
use crate::{assert_fails, call, server, soon};

async fn site(refusal: u16, endpoint: &str) -> Site {
    let (site, (stream, give_stream)) = (Site::serve(server()).await, open_stream());
    stream.send(format!("event: endpoint\ndata: {endpoint}\n\n")).unwrap();
    site.intercept(move |seen| {
        let result = match (&*seen.path, &*seen.method) {
            ("/mcp", "GET") => return give_stream(),
            ("/mcp", _) => return Some(status(refusal, "")),
            (_, "initialize") => json!({"protocolVersion": "2024-11-05", "capabilities": {}}),
            (_, "tools/call") => text_result(&format!(
                "{} {:?}",
                seen.fields["session"],
                seen.header("authorization")
            )),
            _ => return Some(status(202, "")),
        };
        stream.send(event(&seen.response(result))).unwrap();
        Some(status(202, "Accepted"))
    });
    site
}

#[tokio::test]
async fn it_is_found_when_a_post_is_refused_and_ends_with_its_stream() {
    for refusal in [400, 404, 405] {
        let site = site(refusal, "/messages?session=7").await;
        let client = site.connect(Client::builder().bearer_token("k3")).await;
        assert_eq!(client.revision(), Revision::V2024_11_05);
        assert_eq!(call(&client, "any").await, r#"7 Some("Bearer k3")"#);
        site.cut_streams();
        assert!(soon(client.closed()).await.to_string().contains("event stream"));
    }
}

#[tokio::test]
async fn an_endpoint_of_another_origin_gets_nothing() {
    let elsewhere = Site::serve(server()).await;
    let site = site(405, &elsewhere.url).await;
    assert_fails(
        Client::builder().bearer_token("k3").connect_http(&site.url).await,
        ErrorKind::Protocol,
        "another origin",
    );
    assert!(elsewhere.all().is_empty());
}

#[tokio::test]
async fn a_url_that_has_neither_transport_gives_the_first_refusal() {
    let site = Site::serve(server()).await;
    site.intercept(|seen| Some(status(404, format!("Cannot {}", seen.method))));
    assert_fails(
        Client::builder().connect_http(&site.url).await,
        ErrorKind::Connection,
        "Cannot initialize",
    );
}
