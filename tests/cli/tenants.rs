//! The `tenants` example.

use mcp::Client;

use crate::process::{line_with, program, tool_names, url_of};

#[tokio::test]
async fn each_tenant_has_its_own_tools_and_rate_and_all_is_audited() {
    let mut command = program("tenants", &["--http", "127.0.0.1:0"]);
    let mut server =
        command.env("NORTH_TOKEN", "token-1").env("SOUTH_TOKEN", "token-2").spawn().unwrap();
    let url = url_of(&mut server).await;
    let connect =
        async |token| Client::builder().bearer_token(token).connect_http(&url).await.unwrap();
    let (north, south) = (connect("token-1").await, connect("token-2").await);
    assert_eq!(
        (tool_names(&north).await, tool_names(&south).await),
        (vec!["depth".into(), "break_ice".into()], vec!["depth".into(), "dredge".into()])
    );
    south.call("break_ice", ()).await.unwrap_err();
    let line = line_with(&mut server.stderr, "break_ice").await;
    assert!(line.contains(r#""tenant":"south""#) && line.contains(r#""ending":"Error""#), "{line}");
    for _ in 0..5 {
        assert_eq!(north.call("depth", ()).await.unwrap().text(), "12");
    }
    assert!(north.call("depth", ()).await.unwrap().text().starts_with("Too many calls"));
    assert_eq!(south.call("depth", ()).await.unwrap().text(), "8");
}
