//! The headers that repeat a message, and those that the user adds.

use serde_json::json;

use crate::site::Site;
use crate::{ERAS, LEGACY, MODERN, at, call, server};

/// Find a berth.
#[mcp::tool]
async fn berth(
    #[arg(header = "Region")] region: String,
    #[arg(header = "Length")] length: Option<i32>,
    #[arg(header = "Covered")] covered: Option<bool>,
) -> String {
    format!("{region} {length:?} {covered:?}")
}

/// The tide at a place.
#[mcp::resource("tides://{place}")]
fn tide(place: String) -> String {
    place
}

async fn site() -> Site {
    Site::serve(server().tools(mcp::tools![berth]).resources(mcp::resources![tide])).await
}

#[tokio::test]
async fn a_value_is_wrapped_only_if_a_header_cannot_carry_it() {
    let site = site().await;
    let client = site.connect(at(MODERN)).await;
    client.list_tools().await.unwrap();
    for (region, header) in [
        ("north sea", "north sea"),
        ("", ""),
        ("Ærø", "=?base64?w4Zyw7g=?="),
        (" a", "=?base64?IGE=?="),
        ("a\r\nb", "=?base64?YQ0KYg==?="),
        ("=?base64?YQ==?=", "=?base64?PT9iYXNlNjQ/WVE9PT89?="),
    ] {
        let output = client.call("berth", json!({"region": region, "length": null})).await.unwrap();
        assert_eq!(output.text(), format!("{region} None None"));
        let sent = site.seen("tools/call").pop().unwrap();
        assert_eq!(sent.header("mcp-param-region"), Some(header));
        assert_eq!(
            (sent.header("mcp-param-length"), sent.header("mcp-param-covered")),
            (None, None)
        );
    }
    assert_eq!(site.seen("tools/call").len(), 6);

    assert_eq!(client.read("tides://Ærø").await.unwrap()[0].as_text(), Some("Ærø"));
    let read = &site.seen("resources/read")[0];
    assert_eq!(read.header("mcp-name"), Some("=?base64?dGlkZXM6Ly/DhnLDuA==?="));
}

#[tokio::test]
async fn a_tool_that_was_never_listed_gets_its_headers_too() {
    let site = site().await;
    let arguments = json!({"region": "north", "length": -7, "covered": false});
    let names = ["mcp-method", "mcp-name", "mcp-param-length", "mcp-param-covered"];
    for (era, expected) in
        [(MODERN, ["tools/call", "berth", "-7", "false"].map(Some)), (LEGACY, [None; 4])]
    {
        let output = site.connect(at(era)).await.call("berth", &arguments).await.unwrap();
        assert_eq!(output.text(), "north Some(-7) Some(false)");
        let sent = site.seen("tools/call").pop().unwrap();
        assert_eq!(names.map(|name| sent.header(name)), expected);
    }
}

#[tokio::test]
async fn extra_headers_and_the_token_go_with_every_request() {
    for era in ERAS {
        let site = site().await;
        let builder = at(era).header("X-Tenant", "old").header("x-tenant", "acme");
        let client =
            site.connect(builder.header("authorization", "old").bearer_token("k3Jx9")).await;
        call(&client, "whoami").await;
        client.close().await;
        assert!(site.all().len() >= 3);
        for seen in site.all() {
            let values = |name| seen.headers.get_all(name).iter().collect::<Vec<_>>();
            assert_eq!(values("x-tenant"), ["acme"]);
            assert_eq!(values("authorization"), ["Bearer k3Jx9"]);
        }
    }
}
