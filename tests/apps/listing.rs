//! What a host is told of an app, and of the tools that belong to one.

use std::time::Duration;

use mcp::{Revision, Server, Tool};
use serde_json::{Value, json};

use crate::host::{HTML, Host, showing_apps};
use crate::support::{ERAS, LEGACY, MODERN};
use crate::web::Endpoint;

/// A chart of the sales.
#[mcp::app(
    "ui://sales/chart",
    connect = ["https://api.example.com", "wss://api.example.com:8443"],
    resources = ["https://*.example.com"],
    frames = ["https://player.example.com"],
    permissions = ["camera", clipboard_write],
    border,
    meta = { "ui": { "domain": "sales.example.com" } },
)]
pub fn chart() -> &'static str {
    "<!doctype html><title>Sales</title>"
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Sales {
    units: u32,
}

/// Sales by month.
#[mcp::tool(read_only, app = chart, meta = { "acme/team": "shop" })]
pub fn sales() -> Sales {
    Sales { units: 7 }
}

/// More rows, for the chart.
#[mcp::tool(app_only)]
pub fn more(page: u32) -> Sales {
    Sales { units: page }
}

fn server() -> Server {
    Server::new("shop", "1.0.0").tools(mcp::tools![sales, more])
}

#[tokio::test]
async fn each_key_stands_where_hosts_read_it_in_every_revision() {
    let asked = json!({"ui": {
        "csp": {
            "connectDomains": ["https://api.example.com", "wss://api.example.com:8443"],
            "resourceDomains": ["https://*.example.com"],
            "frameDomains": ["https://player.example.com"],
        },
        "permissions": {"camera": {}, "clipboardWrite": {}},
        "prefersBorder": true,
        "domain": "sales.example.com",
    }});
    let uri = "ui://sales/chart";
    for &revision in Revision::ALL {
        let mut host = Host::connect(server(), revision, showing_apps()).await;
        let metas: Vec<_> = host.list("tools").await.iter().map(|t| t["_meta"].clone()).collect();
        let own = json!({"ui": {"resourceUri": uri}, "ui/resourceUri": uri, "acme/team": "shop"});
        assert_eq!(metas, [own, json!({"ui": {"visibility": ["app"]}})]);
        let contents = json!({"uri": uri, "mimeType": HTML, "text": chart(), "_meta": asked});
        assert_eq!(host.app_of("sales").await, contents);
        let listed = &host.list("resources").await[0];
        assert_eq!((&listed["_meta"], &listed["mimeType"]), (&asked, &json!(HTML)));
    }
}

#[tokio::test]
async fn a_host_without_apps_gets_whole_text_and_no_app_only_tool_though_it_may_call_one() {
    let other_type = json!({"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["a/b"]}}});
    for revision in ERAS {
        for capabilities in [json!({}), json!({"extensions": 7}), other_type.clone()] {
            let mut host = Host::connect(server(), revision, capabilities).await;
            assert_eq!(host.names("tools").await, ["sales"]);
            assert_eq!(host.call("sales", json!({})).await.text(), r#"{"units":7}"#);
            assert_eq!(host.call("more", json!({"page": 2})).await.text(), r#"{"units":2}"#);
        }
    }
}

#[tokio::test]
async fn a_declaration_may_be_loosely_written() {
    for settings in [json!({}), json!({"mimeTypes": ["a/b", "text/HTML; profile=mcp-app"]})] {
        let capabilities = json!({"extensions": {"io.modelcontextprotocol/ui": settings}});
        let mut host = Host::connect(server(), LEGACY, capabilities).await;
        assert_eq!(host.names("tools").await, ["sales", "more"]);
    }
}

#[tokio::test]
async fn a_client_whose_handshake_is_not_kept_gets_app_only_tools() {
    let mut client = Endpoint::in_process(server().without_sessions()).client(LEGACY);
    client.set_header("mcp-protocol-version", LEGACY.as_str());
    assert_eq!(client.result("tools/list", json!({})).await["tools"][1]["name"], "more");
}

#[tokio::test]
async fn a_list_with_an_app_only_tool_is_private() {
    for (tools, scope) in [(mcp::tools![sales], "public"), (mcp::tools![sales, more], "private")] {
        let hint = mcp::CacheHint::public(Duration::from_secs(60));
        let server = Server::new("shop", "1.0.0").tools(tools).tools_cache(hint);
        let mut host = Host::connect(server, MODERN, json!({})).await;
        assert_eq!(host.request("tools/list", json!({})).await.result()["cacheScope"], scope);
    }
}

#[tokio::test]
async fn only_a_server_with_an_app_declares_the_extension_and_resources() {
    for (tools, declared) in [(mcp::tools![sales], json!({})), (mcp::tools![more], Value::Null)] {
        let mut host = Host::connect(Server::new("s", "1").tools(tools), MODERN, json!({})).await;
        let greeting = host.request("server/discover", json!({})).await;
        let capabilities = &greeting.result()["capabilities"];
        assert_eq!(capabilities["extensions"]["io.modelcontextprotocol/ui"], declared);
        assert_eq!(capabilities["resources"].is_object(), declared.is_object());
    }
}

#[tokio::test]
async fn a_tool_built_at_run_time_has_an_app_or_is_app_only() {
    let built = |name| Tool::new(name, "Work.", json!({"type": "object"}), async |_, _| Ok("ok"));
    let tools = || [built("shown").app::<chart>(), built("hidden").app_only()];
    let server = || Server::new("built", "1.0.0").tools(tools());
    let mut host = Host::connect(server(), MODERN, showing_apps()).await;
    assert_eq!(host.app_of("shown").await["text"], chart());
    assert_eq!(host.names("tools").await, ["shown", "hidden"]);
    assert_eq!(Host::connect(server(), MODERN, json!({})).await.names("tools").await, ["shown"]);
}
