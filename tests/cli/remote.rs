//! The `mcp` binary's ways to a server.

use crate::ERAS;
use crate::process::{listen, path_of, program, run, through_binary};

#[tokio::test]
async fn a_url_is_reached_in_both_eras() {
    let (_server, url) = listen("").await;
    for revision in ERAS {
        let words = ["call", "steps", "total=4", "--url", &url, "--revision", revision];
        let ran = run(&mut program("mcp", &words)).await;
        assert_eq!(ran.success(), "done\n");
        assert!(ran.stderr.starts_with("progress  25% 1/4 first\n warning careful\n"), "{ran:?}");
    }
}

#[tokio::test]
async fn the_token_comes_from_the_environment() {
    let (_server, url) = listen("guarded").await;
    let whoami = || program("mcp", &["call", "whoami", "--url", &url, "--header", "X-Team: blue"]);
    let ran = run(whoami().env("MCP_BEARER_TOKEN", "right-token")).await;
    assert_eq!(ran.success(), "Some(\"operator\") Some(\"blue\") false\n");

    run(&mut whoami()).await.assert_failed(1, "MCP_BEARER_TOKEN");
    let refused = run(whoami().env("MCP_BEARER_TOKEN", "wrong-token")).await;
    refused.assert_failed(1, "MCP_BEARER_TOKEN");
    assert!(!refused.stderr.contains("wrong-token"));
}

#[tokio::test]
async fn a_child_does_not_inherit_the_token() {
    let ran = run(through_binary(&["call", "whoami"]).env("MCP_BEARER_TOKEN", "right-token")).await;
    assert_eq!(ran.success(), "None None false\n");
}

#[tokio::test]
async fn a_child_that_fails_is_explained() {
    run(through_binary(&["list"]).env("FIXTURE", "mistaken")).await.assert_failed(1, "echo");
    run(&mut program("mcp", &["list", "--", "./absent"])).await.assert_failed(1, "cannot start");
}

#[tokio::test]
async fn the_stderr_of_a_child_is_shown_on_request() {
    let ran = run(&mut through_binary(&["call", "steps", "--stderr"])).await;
    let is_relayed = |line: &str| line.starts_with("  stderr ") && line.contains("careful");
    assert!(ran.stderr.lines().any(is_relayed), "{ran:?}");
}

#[tokio::test]
async fn a_server_is_taken_from_a_hosts_file() {
    let ((_server, url), folder) = (listen("guarded").await, tempfile::tempdir().unwrap());
    let headers = serde_json::json!({"Authorization": "Bearer ${TOKEN}", "X-Team": "blue"});
    let servers = serde_json::json!({"near": {"command": path_of("cli-fixture")}, "far": {"type": "sse", "url": url, "headers": headers}});
    let file = folder.path().join(".mcp.json");
    std::fs::write(&file, serde_json::json!({"mcpServers": servers}).to_string()).unwrap();
    let whoami = |more: &[&str]| {
        program("mcp", &[&["call", "whoami", "--config", file.to_str().unwrap()], more].concat())
    };
    assert_eq!(run(&mut whoami(&["--server", "near"])).await.success(), "None None false\n");
    let ran = run(whoami(&["--server", "far"]).env("TOKEN", "right-token")).await;
    assert_eq!(ran.success(), "Some(\"operator\") Some(\"blue\") false\n");
    run(whoami(&["--server", "far"]).env_remove("TOKEN"))
        .await
        .assert_failed(1, "TOKEN is not set");
    run(&mut whoami(&[])).await.assert_failed(1, "--server NAME");
}

#[tokio::test]
async fn with_no_terminal_a_missing_login_names_the_command_to_run() {
    let (_server, url) = listen("guarded").await;
    let url = format!("{url}?a=1&b=2");
    run(&mut program("mcp", &["list", "--url", &url]))
        .await
        .assert_failed(1, &format!("mcp login '{url}'"));
}
