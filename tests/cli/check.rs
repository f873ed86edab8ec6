//! What `check` reports.

use serde_json::Value;

use crate::process::{fixture, program, run};

#[tokio::test]
async fn what_the_macros_generate_passes() {
    for mut command in
        [fixture(&["check"]), program("documents", &["check"]), program("downloads", &["check"])]
    {
        assert!(run(&mut command).await.success().ends_with("Problems: 0.\n"));
    }
}

#[tokio::test]
async fn each_awkward_tool_gets_its_one_finding() {
    let ran = run(fixture(&["check", "--json"]).env("FIXTURE", "awkward")).await;
    assert_eq!(ran.code, Some(1));
    let report: Value = ran.stdout.parse().unwrap();
    let findings = report["findings"].as_array().unwrap();
    let long = "n".repeat(70);
    let expected = [
        ("fs.read", "name", "only letters"),
        (&long, "name", "at most 64"),
        ("bare", "inputSchema", "without `properties`"),
        ("combined", "inputSchema", "at the root"),
        ("drafted", "inputSchema", "`$schema`"),
        ("referring", "inputSchema.properties.x", "`$ref`"),
        ("listed", "inputSchema.properties.x", "list of types"),
        ("nullable", "inputSchema.properties.x.anyOf[1]", "refuses `null`"),
        ("defaulted", "inputSchema.properties.x", "`default: null`"),
        ("formatted", "inputSchema.properties.x", "numeric `format`"),
        ("boolean", "inputSchema.properties.x.items", "`true` or `false`"),
        ("constant", "inputSchema.properties.x.oneOf[0]", "`const`"),
        ("tuple", "inputSchema.properties.x", "tuple"),
        ("itemless", "inputSchema.properties.x", "without `items`"),
    ];
    for (tool, at, problem) in expected {
        let finding = findings.iter().find(|finding| finding["tool"] == tool).expect(tool);
        assert_eq!(finding["at"], at);
        assert!(finding["problem"].as_str().unwrap().contains(problem), "{finding}");
    }
    assert_eq!(findings.len(), expected.len(), "{report:#}");
}

#[tokio::test]
async fn a_name_that_model_apis_refuse_is_reported_and_still_served() {
    let ran = run(fixture(&["check"]).env("FIXTURE", "awkward")).await;
    assert!(ran.stdout.contains("fs.read: name: model APIs take only letters"), "{ran:?}");
    assert!(ran.stdout.contains("oneOf[0] and 1 more: "), "{ran:?}");
    let ran = run(fixture(&["call", "fs.read", "y=1"]).env("FIXTURE", "awkward")).await;
    assert_eq!(ran.success(), "{\"y\":\"1\"}\n");
}
