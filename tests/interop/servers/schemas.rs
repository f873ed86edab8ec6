//! Lists the tools of someone else's server, and checks that we could serve their schemas with room
//! to spare: `interop_schemas PROGRAM [ARGUMENT]...`

use std::process::ExitCode;

use anyhow::{Context, ensure};
use mcp::{Client, Result, Server, Tool, ToolInfo};
use serde_json::Value;
use tokio::process::Command;

/// What is measured, and the share of its limit in docs/limits.md that a real schema may use.
const ALLOWANCES: [(&str, usize); 5] = [
    ("bytes", (4 << 20) / 10),
    ("depth", 120 / 4),
    ("subschemas", 50_000 / 10),
    ("chain", LONGEST_CHAIN / 10),
    ("pattern", (16 << 10) / 10),
];
const LONGEST_CHAIN: usize = 128;

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A schema and every schema inside it.
fn subschemas(schema: &Value) -> Vec<&Value> {
    let mut all = vec![schema];
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
                Value::Object(named),
            ) => all.extend(named.values().flat_map(subschemas)),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
                all.extend(listed.iter().flat_map(subschemas));
            }
            ("items" | "additionalItems" | "unevaluatedItems" | "contains", _)
            | ("additionalProperties" | "unevaluatedProperties" | "propertyNames", _)
            | ("not" | "if" | "then" | "else", _) => all.extend(subschemas(value)),
            _ => {}
        }
    }
    all
}

/// How many schemas in a row describe one value, at most. `length` counts those up to this one.
fn chain(schema: &Value, root: &Value, length: usize) -> Result<usize> {
    ensure!(length <= LONGEST_CHAIN, "a chain of references is endless or above the limit");
    let lists = ["allOf", "anyOf", "oneOf"].map(|keyword| schema[keyword].as_array());
    let mut links: Vec<_> = lists.into_iter().flatten().flatten().collect();
    if let Some(reference) = schema["$ref"].as_str() {
        let target = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
        links.push(target.with_context(|| format!("{reference} points to nothing"))?);
    }
    links.iter().try_fold(length, |longest, link| Ok(longest.max(chain(link, root, length + 1)?)))
}

/// The figures of one schema, in the order of `ALLOWANCES`.
fn measure(root: &Value) -> Result<[usize; 5]> {
    let all = subschemas(root);
    let (mut longest_chain, mut longest_pattern) = (0, 0);
    for schema in &all {
        longest_chain = longest_chain.max(chain(schema, root, 1)?);
        let keys = schema["patternProperties"].as_object().into_iter().flat_map(|map| map.keys());
        let patterns = keys.map(String::as_str).chain(schema["pattern"].as_str());
        longest_pattern = patterns.map(str::len).fold(longest_pattern, usize::max);
    }
    Ok([root.to_string().len(), depth(root), all.len(), longest_chain, longest_pattern])
}

async fn serve_again(listed: &[ToolInfo]) -> Result<()> {
    let tools = listed.iter().map(|info| {
        let description = info.description().unwrap_or_default();
        let schema = info.input_schema().clone();
        let tool = Tool::new(info.name(), description, schema, |_, _| async { Ok(()) });
        match info.output_schema() {
            Some(schema) => tool.output_schema(schema.clone()),
            None => tool,
        }
    });
    let client =
        Client::builder().connect_server(Server::new("copy", "1.0.0").tools(tools)).await?;
    let served = client.list_tools().await?.len();
    ensure!(served == listed.len(), "only {served} tools are served");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let program = arguments.next().context("usage: interop_schemas PROGRAM [ARGUMENT]...")?;
    let mut command = Command::new(&program);
    command.args(arguments);
    let client = Client::builder().connect_stdio(command).await?;
    let tools = client.list_tools().await?;
    client.close().await;
    ensure!(!tools.is_empty(), "{program} lists no tools");

    let mut status = ExitCode::SUCCESS;
    let mut report = |passed: bool, finding: String| {
        println!("{} {program}: {finding}", if passed { "ok" } else { "FAILED" });
        if !passed {
            status = ExitCode::FAILURE;
        }
    };
    match serve_again(&tools).await {
        Ok(()) => report(true, format!("its {} tools are served again", tools.len())),
        Err(error) => report(false, format!("its tools are refused: {error:#}")),
    }
    let inputs = tools.iter().map(ToolInfo::input_schema);
    let schemas = inputs.chain(tools.iter().filter_map(ToolInfo::output_schema));
    let figures = schemas.map(measure).collect::<Result<Vec<_>>>()?;
    for (index, (name, allowance)) in ALLOWANCES.into_iter().enumerate() {
        let largest = figures.iter().map(|each| each[index]).fold(0, usize::max);
        report(largest <= allowance, format!("{name} {largest}, where {allowance} is allowed"));
    }
    Ok(status)
}
