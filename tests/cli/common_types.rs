//! Dates, durations, ids, URLs and decimals from other crates, as arguments and as results.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use mcp::{Client, Result, ToolInfo};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::process::run;

static SERVER: LazyLock<String> =
    LazyLock::new(|| crate::executables::build(["--example=common_types"])["common_types"].clone());

/// The values of one type.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Samples {
    unchanged: Vec<Value>,
    /// What is sent, and the type's own spelling of the same value.
    #[serde(default)]
    rewritten: Vec<(Value, Value)>,
}

struct Call {
    tool: String,
    arguments: Value,
    result: Value,
}

/// Each sample alone, as parameters and as fields.
fn calls() -> Vec<Call> {
    let types: BTreeMap<String, Samples> =
        serde_json::from_str(include_str!("../interop/servers/common_types.json")).unwrap();
    let mut calls = Vec::new();
    for (prefix, Samples { unchanged, rewritten }) in types {
        for (sent, back) in unchanged.into_iter().map(|same| (same.clone(), same)).chain(rewritten)
        {
            let fields = json!({"value": sent, "present": sent, "list": [sent, sent]});
            let all = json!({"value": back, "present": back, "absent": null, "list": [back, back]});
            let alone = if back.is_object() { back } else { json!({"result": back}) };
            for (tool, arguments, result) in [
                ("alone", json!({"value": sent}), alone),
                ("fields", json!({"fields": fields}), all.clone()),
                ("parameters", fields, all),
            ] {
                calls.push(Call { tool: format!("{prefix}_{tool}"), arguments, result });
            }
        }
    }
    calls
}

async fn connect() -> (Client, Vec<ToolInfo>) {
    let client = Client::builder().connect_stdio(Command::new(&*SERVER)).await.unwrap();
    let mut tools = client.list_tools().await.unwrap();
    tools.retain(|tool| tool.name() != "misdescribed");
    (client, tools)
}

async fn result_of(client: &Client, call: &Call) -> Result<Value> {
    Ok(client.call(&call.tool, &call.arguments).await?.structured()?)
}

fn validate(tool: &ToolInfo, result: &Value) -> Result<()> {
    // A validator that meets a format of schemars' own invention warns, or refuses the schema.
    let options =
        jsonschema::options().should_validate_formats(true).should_ignore_unknown_formats(false);
    let validator = options.build(tool.output_schema().context("there is no outputSchema")?)?;
    let problems: BTreeSet<_> = validator.iter_errors(result).map(|e| e.to_string()).collect();
    ensure!(problems.is_empty(), "{}", Vec::from_iter(problems).join("; "));
    Ok(())
}

#[track_caller]
fn assert_none(failures: BTreeSet<String>) {
    assert!(failures.is_empty(), "\n{}", Vec::from_iter(failures).join("\n"));
}

#[tokio::test]
async fn check_finds_nothing() {
    let mut command = Command::new(&*SERVER);
    command.arg("check").stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    assert!(run(&mut command).await.success().ends_with("Problems: 0.\n"));
}

#[tokio::test]
async fn every_tool_has_samples() {
    let (_client, tools) = connect().await;
    let listed: BTreeSet<_> = tools.iter().map(|tool| tool.name().to_owned()).collect();
    assert_eq!(listed, calls().into_iter().map(|call| call.tool).collect());
}

#[tokio::test]
async fn values_come_back_unchanged() {
    let (client, _) = connect().await;
    let mut failures = BTreeSet::new();
    for call in calls() {
        let found = result_of(&client, &call).await;
        if found.as_ref().ok() != Some(&call.result) {
            failures.insert(format!("{} {}: {found:?}", call.tool, call.arguments));
        }
    }
    assert_none(failures);
}

#[tokio::test]
async fn results_fit_the_output_schema_with_its_formats() {
    let (client, tools) = connect().await;
    let mut failures = BTreeSet::new();
    for call in calls() {
        let tool = tools.iter().find(|tool| tool.name() == call.tool).unwrap();
        let outcome = result_of(&client, &call).await.and_then(|result| validate(tool, &result));
        if let Err(error) = outcome {
            failures.insert(format!("{}: {error}", call.tool));
        }
    }
    assert_none(failures);
}
