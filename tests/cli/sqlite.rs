//! The `sqlite` example: a program with arguments of its own.

use mcp::Client;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::process::{program, run, url_of};

const CLOSED: &str = "The database is closed.";

fn sqlite(database: &NamedTempFile, arguments: &[&str]) -> Command {
    program("sqlite", &[&["--database", database.path().to_str().unwrap()], arguments].concat())
}

#[tokio::test]
async fn it_keeps_the_subcommands_and_closes_once_after_each() {
    let database = NamedTempFile::new().unwrap();
    for (arguments, shown) in [
        (&["call", "query", "sql=create table tides as select 4.2 as height"][..], "[]"),
        (&["call", "query", "sql=select * from tides"], "4.2"),
        (&["list"], "Run one SQL statement"),
        (&["install", "cursor", "--print"], database.path().file_name().unwrap().to_str().unwrap()),
        (&[], ""),
    ] {
        let ran = run(&mut sqlite(&database, arguments)).await;
        assert!(ran.success().contains(shown), "{ran:?}");
        assert_eq!(ran.stderr.matches(CLOSED).count(), 1, "{ran:?}");
    }
    run(&mut sqlite(&database, &["check"])).await.success();
    run(&mut sqlite(&database, &["--http", "127.0.0.1:0", "list"]))
        .await
        .assert_failed(2, "subcommand");
    run(&mut sqlite(&database, &["--http", "nowhere"])).await.assert_failed(1, CLOSED);
    run(&mut program("sqlite", &["list"])).await.assert_failed(2, "--database");
    std::fs::write(&database, "no database ".repeat(100)).unwrap();
    run(&mut sqlite(&database, &["list"])).await.assert_failed(1, "not a database");
}

#[tokio::test]
async fn a_cancel_interrupts_an_endless_query_and_frees_the_database() {
    let database = NamedTempFile::new().unwrap();
    let mut server = sqlite(&database, &["--http", "127.0.0.1:0"]).spawn().unwrap();
    let client = Client::builder().connect_http(&url_of(&mut server).await).await.unwrap();
    let endless =
        "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n";
    let (running, mut is_running) = tokio::sync::mpsc::unbounded_channel();
    tokio::select! {
        outcome = client.call("query", json!({"sql": endless})).on_log(move |_| _ = running.send(())) => panic!("{outcome:?}"),
        _ = is_running.recv() => {}
    }
    assert!(
        client.call("query", json!({"sql": "select 6 * 7"})).await.unwrap().text().contains("42")
    );
    #[cfg(unix)]
    {
        crate::process::interrupt(&server);
        assert!(crate::process::finish(server).await.stderr.contains(CLOSED));
    }
}
