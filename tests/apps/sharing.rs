//! An app comes and goes with the tools that name it.

use std::time::Duration;

use mcp::{Server, State, Tool};
use serde_json::json;

use crate::host::{Host, showing_apps};
use crate::listing::{chart, more, sales};
use crate::support::{LEGACY, MODERN, assert_mentions};

fn built(name: &str) -> Tool {
    Tool::new(name, "Work.", json!({"type": "object"}), async |_, _| Ok("ok"))
}

async fn refusal(server: Server) -> String {
    server.serve_io(tokio::io::empty(), tokio::io::sink()).await.unwrap_err().to_string()
}

struct Shop(&'static str);

#[mcp::service]
impl Shop {
    /// Stock.
    #[mcp::tool(app = Self::shelf)]
    fn stock(&self) {}

    /// A shelf with the shop's name.
    #[mcp::app("ui://shop/shelf", border = false)]
    async fn shelf(&self, colour: State<String>) -> mcp::Result<String> {
        Ok(format!("{} in {}", self.0, *colour))
    }

    /// Orders.
    #[mcp::tool(app = shelf)]
    fn orders(&self) {}

    /// Takings.
    #[mcp::tool(app = crate::listing::chart)]
    fn takings(&self) {}
}

struct Kiosk;

#[mcp::service]
impl Kiosk {
    /// The same for every kiosk.
    #[mcp::app("ui://kiosk/window")]
    fn window() -> &'static str {
        "window"
    }

    /// Look.
    #[mcp::tool(app = Self::window)]
    fn look(&self) {}
}

#[tokio::test]
async fn a_service_has_apps_of_its_own_and_names_others() {
    let server = Server::new("shop", "1.0.0").service(Shop("Harbour")).state(String::from("blue"));
    let mut host = Host::connect(server, MODERN, showing_apps()).await;
    for tool in ["stock", "orders"] {
        let app = host.app_of(tool).await;
        assert_eq!(app["text"], "Harbour in blue");
        assert_eq!(app["_meta"], json!({"ui": {"prefersBorder": false}}));
    }
    assert_eq!(host.app_of("takings").await["text"], chart());
    assert_eq!(host.names("resources").await, ["shelf", "chart"]);
}

#[tokio::test]
async fn under_prefixes_tools_are_renamed_and_share_their_app() {
    let add = |server: Server| server.tools(mcp::tools![sales, more]).service(Kiosk);
    let server = Server::new("shops", "1.0.0").prefixed("a", add).prefixed("b", add);
    let mut host = Host::connect(server, MODERN, showing_apps()).await;
    let names = ["a_sales", "a_more", "a_look", "b_sales", "b_more", "b_look"];
    assert_eq!(host.names("tools").await, names);
    assert_eq!(host.names("resources").await, ["chart", "window"]);
    assert_eq!(host.app_of("b_sales").await["text"], chart());
    assert_eq!(host.app_of("b_look").await["text"], "window");
}

#[tokio::test(start_paused = true)]
async fn an_app_is_offered_for_as_long_as_a_tool_names_it() {
    let server = Server::new("shop", "1.0.0").tools([]).resources([]);
    let handle = server.handle();
    let mut host = Host::connect(server, LEGACY, showing_apps()).await;
    assert!(host.names("resources").await.is_empty());
    handle.add_tools([built("one").app::<chart>(), built("two").app::<chart>()]).unwrap();
    let heard = json!(host.peer.until_quiet(Duration::from_secs(1)).await).to_string();
    assert_mentions(&heard, &["tools/list_changed", "resources/list_changed"]);
    assert!(handle.remove_tool("one") && !handle.remove_resource("ui://sales/chart"));
    assert_eq!(host.app_of("two").await["text"], chart());
    assert!(handle.remove_tool("two"));
    assert!(host.names("resources").await.is_empty());

    handle.add_tools([built("one").app::<chart>(), built("not legal")]).unwrap_err();
    let lacking = handle.add_service(Shop("Harbour")).unwrap_err().to_string();
    assert_mentions(&lacking, &["`shelf`", "State<"]);
    assert!(host.names("resources").await.is_empty());
}

/// Not an app.
#[mcp::resource("ui://sales/chart")]
fn squatter() -> &'static str {
    "text"
}

#[tokio::test]
async fn two_pages_with_one_uri_or_one_tool_stop_the_start() {
    let server = || Server::new("clash", "1.0.0").state(String::new());
    for server in [
        server().tools(mcp::tools![sales]).resources(mcp::resources![squatter]),
        server().resources(mcp::resources![squatter]).tools(mcp::tools![sales]),
    ] {
        assert_mentions(&refusal(server).await, &["`chart`", "`squatter`", "another URI"]);
    }
    let two = server().service(Shop("a")).prefixed("b", |server| server.service(Shop("b")));
    assert_mentions(&refusal(two).await, &["ui://shop/shelf", "takes no `self`"]);
    for tool in [built("both").live().app::<chart>(), built("both").app::<chart>().live()] {
        assert_mentions(&refusal(server().tools([tool])).await, &["`both`", "one app"]);
    }
}
