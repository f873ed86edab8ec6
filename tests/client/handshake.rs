//! How the client finds a server's revision.

use std::time::Duration;

use mcp::{Client, ErrorKind, Level, Revision, Server};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::fixtures::server;
use crate::mock::{Mock, start, text};
use crate::support::{LEGACY, LOG_LEVEL, MODERN, assert_mentions, legacy_revisions};

#[tokio::test(start_paused = true)]
async fn newest_revision_is_found_and_any_can_be_asked_for() {
    assert_eq!(Client::builder().connect_server(server()).await.unwrap().revision(), MODERN);
    for &revision in Revision::ALL {
        let client = Client::builder().revision(revision).connect_server(server()).await.unwrap();
        assert_eq!(client.revision(), revision);
        let info = client.server_info().unwrap();
        assert_eq!((info.name(), info.version()), ("library", "2.1.0"));
        assert_eq!(client.instructions().as_deref(), Some("Index first."));
        assert!(client.capabilities().contains_key("prompts"));
    }
}

#[tokio::test(start_paused = true)]
async fn legacy_server_chooses_its_revision() {
    for revision in legacy_revisions() {
        let (client, mock) = Mock::connect(Client::builder().name("app", "3"), revision).await;
        assert_eq!(client.revision(), revision);
        let methods: Vec<_> = mock.opening.iter().map(|message| &message["method"]).collect();
        assert_eq!(methods, ["server/discover", "initialize", "notifications/initialized"]);
        assert_eq!(mock.opening[1]["params"]["protocolVersion"], LEGACY.as_str());
        assert_eq!(mock.opening[1]["params"]["clientInfo"], json!({"name": "app", "version": "3"}));
    }
}

#[tokio::test(start_paused = true)]
async fn any_error_or_odd_result_of_the_probe_means_legacy() {
    for code in [Some(-32601), Some(-32602), Some(-32600), Some(-32000), Some(7), None] {
        let (connecting, mut mock) = Mock::accept(Client::builder(), LEGACY);
        let (probe, began) = (mock.expect("server/discover").await, Instant::now());
        match code {
            Some(code) => mock.refuse(&probe, code, Value::Null).await,
            None => mock.reply(&probe, json!({})).await,
        }
        let initialize = mock.expect("initialize").await;
        mock.welcome(&initialize, &json!({})).await;
        assert_eq!(connecting.await.unwrap().unwrap().revision(), LEGACY);
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_means_legacy_and_a_late_refusal_does_no_harm() {
    let builder = Client::builder().probe_timeout(Duration::from_secs(2));
    let (connecting, mut mock) = Mock::accept(builder, LEGACY);
    let (probe, began) = (mock.expect("server/discover").await, Instant::now());
    let initialize = mock.expect("initialize").await;
    assert_eq!(began.elapsed().as_secs(), 2);
    mock.refuse(&probe, -32601, Value::Null).await;
    mock.welcome(&initialize, &json!({})).await;
    assert_eq!(connecting.await.unwrap().unwrap().revision(), LEGACY);
}

#[tokio::test(start_paused = true)]
async fn modern_server_that_starts_slowly_is_still_found() {
    let (connecting, mut mock) = Mock::accept(Client::builder(), MODERN);
    let probe = mock.expect("server/discover").await;
    let initialize = mock.expect("initialize").await;
    let found = json!({"supportedVersions": [MODERN.as_str()], "capabilities": {}});
    mock.reply(&probe, found.clone()).await;
    mock.refuse(&initialize, -32601, Value::Null).await;
    mock.serve("server/discover", found).await;
    assert_eq!(connecting.await.unwrap().unwrap().revision(), MODERN);
}

#[tokio::test(start_paused = true)]
async fn server_without_a_common_revision_is_refused_by_name() {
    let (connecting, mut mock) = Mock::accept(Client::builder(), MODERN);
    let probe = mock.expect("server/discover").await;
    let data = json!({"supported": ["2099-01-01"], "requested": MODERN.as_str()});
    mock.refuse(&probe, -32022, data).await;
    let error = connecting.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_mentions(&error.to_string(), &["2099-01-01", "2026-07-28"]);

    let (connecting, mut mock) = Mock::accept(Client::builder().revision(LEGACY), LEGACY);
    mock.serve("initialize", json!({"protocolVersion": "2023-01-01", "capabilities": {}})).await;
    assert_mentions(&connecting.await.unwrap().unwrap_err().to_string(), &["2023-01-01"]);
}

#[tokio::test(start_paused = true)]
async fn server_that_never_speaks_times_out() {
    let (connecting, _mock) = Mock::accept(Client::builder(), LEGACY);
    assert_eq!(connecting.await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn server_in_memory_with_a_wrong_set_up_says_so() {
    /// Needs state that is not there.
    #[mcp::tool]
    async fn count(counter: mcp::State<u32>) -> u32 {
        *counter
    }
    let broken = Server::new("broken", "1").tools(mcp::tools![count]);
    let error = Client::builder().connect_server(broken).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setup, "{error}");
}

#[tokio::test(start_paused = true)]
async fn logs_are_asked_for_only_with_a_callback() {
    let listening = || Client::builder().on_log(drop).log_level(Level::Warning);
    for (builder, level) in [(Client::builder(), Value::Null), (listening(), json!("warning"))] {
        let (_client, mock) = Mock::connect(builder.clone(), LEGACY).await;
        assert_eq!(mock.opening.last().unwrap()["params"]["level"], level);

        let (client, mut mock) = Mock::connect(builder, MODERN).await;
        let _call = start(client.call("t", ()));
        assert_eq!(mock.serve("tools/call", text("")).await["params"]["_meta"][LOG_LEVEL], level);
    }
    let (_client, mock) = Mock::connect_declaring(listening(), LEGACY, json!({})).await;
    assert_eq!(mock.opening.last().unwrap()["method"], "notifications/initialized");
}

#[tokio::test(start_paused = true)]
async fn ping_is_answered_and_other_requests_are_refused() {
    let (_client, mut mock) = Mock::connect(Client::builder(), LEGACY).await;
    mock.send(json!({"jsonrpc": "2.0", "id": "p", "method": "ping"})).await;
    assert_eq!(mock.next().await, json!({"jsonrpc": "2.0", "id": "p", "result": {}}));
    mock.send(json!({"jsonrpc": "2.0", "id": 0, "method": "roots/list"})).await;
    let refusal = mock.next().await;
    assert_eq!((&refusal["id"], &refusal["error"]["code"]), (&json!(0), &json!(-32601)));
}
