//! Finds what is legal in a tool's listing, and yet refused by some hosts or model APIs.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::ToolInfo;
use crate::json::{excerpt, items};

/// The protocol allows 128.
const LONGEST_NAME: usize = 64;
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// One kind of problem in one tool.
pub(super) struct Finding<'a> {
    pub tool: &'a str,
    pub problem: &'static str,
    /// The first place where it occurs.
    pub at: String,
    pub count: usize,
}

pub(super) fn examine(tools: &[ToolInfo]) -> Vec<Finding<'_>> {
    let (mut names, mut all) = (HashSet::new(), Vec::new());
    for tool in tools {
        let mut examination = Examination { tool: tool.name(), found: BTreeMap::new() };
        examination.listing(tool, !names.insert(tool.name()));
        examination.root(tool.input_schema(), "inputSchema", Direction::Input);
        if let Some(schema) = tool.output_schema() {
            examination.root(schema, "outputSchema", Direction::Output);
        }
        all.extend(examination.found.into_values());
    }
    all
}

/// Input schemas reach model APIs, which take far less than the validators that see output schemas.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Input,
    Output,
}

struct Examination<'a> {
    tool: &'a str,
    found: BTreeMap<&'static str, Finding<'a>>,
}

impl Examination<'_> {
    fn note(&mut self, at: &str, rules: &[(bool, &'static str)]) {
        for &(_, problem) in rules.iter().filter(|(is_broken, _)| *is_broken) {
            let first = || Finding { tool: self.tool, problem, at: at.into(), count: 0 };
            self.found.entry(problem).or_insert_with(first).count += 1;
        }
    }

    fn listing(&mut self, tool: &ToolInfo, is_repeated: bool) {
        let name = tool.name();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        self.note(
            "name",
            &[
                (
                    name.is_empty() || !name.chars().all(is_plain),
                    "model APIs take only letters, digits, `_` and `-`",
                ),
                (name.chars().count() > LONGEST_NAME, "model APIs take at most 64 characters"),
                (is_repeated, "another tool has this name"),
            ],
        );
        let is_undescribed = tool.description().is_none_or(|text| text.trim().is_empty());
        self.note("description", &[(is_undescribed, "a model cannot tell what the tool is for")]);
    }

    fn root(&mut self, schema: &Value, at: &str, direction: Direction) {
        let is_input = direction == Direction::Input;
        let is_combined = COMBINATORS.iter().any(|keyword| schema.get(keyword).is_some());
        self.note(
            at,
            &[
                (schema["type"] != "object", "hosts discard a schema whose `type` is not `object`"),
                (
                    schema.get("$schema").is_some(),
                    "hosts disagree on the draft in `$schema`; leave it out",
                ),
                (
                    is_input && !schema["properties"].is_object(),
                    "OpenAI refuses a root without `properties`",
                ),
                (
                    is_input && is_combined,
                    "Anthropic refuses `allOf`, `anyOf` and `oneOf` at the root",
                ),
            ],
        );
        self.schema(schema, at, direction);
    }

    /// The depth is bounded by that of the JSON parser.
    fn schema(&mut self, schema: &Value, at: &str, direction: Direction) {
        let has = |keyword| schema.get(keyword).is_some();
        let is_type =
            |name| schema["type"] == name || items(schema.get("type")).iter().any(|t| t == name);
        self.note(at, &[
            (schema.is_boolean(), "the 1.x TypeScript client can reject the whole list for a schema that is `true` or `false`"),
            (has("format") && (is_type("integer") || is_type("number")), "validators warn of a numeric `format`; use bounds"),
            (has("prefixItems") || schema["items"].is_array(), "each spelling of a tuple fails somewhere; use one `items` with `minItems` and `maxItems`"),
            (has("nullable"), "strict validators refuse `nullable`"),
        ]);
        if direction == Direction::Input {
            let takes_null =
                schema["type"] == "null" || items(schema.get("enum")).contains(&Value::Null);
            self.note(
                at,
                &[
                    (
                        has("$ref"),
                        "VS Code, Codex, Gemini and Zed lose what `$ref` points to; inline it",
                    ),
                    (schema["type"].is_array(), "Cursor and Gemini refuse a list of types"),
                    (
                        takes_null,
                        "Vertex refuses `null`; leave the argument out of `required` instead",
                    ),
                    (
                        schema.get("default") == Some(&Value::Null),
                        "hosts mishandle `default: null`",
                    ),
                    (has("const"), "Gemini refuses `const`; use `enum`"),
                    (
                        is_type("array") && !has("items") && !has("prefixItems"),
                        "model APIs refuse an array without `items`",
                    ),
                ],
            );
        }
        self.parts(schema, at, direction);
    }

    fn parts(&mut self, schema: &Value, at: &str, direction: Direction) {
        for keyword in ["properties", "patternProperties", "$defs", "definitions"] {
            for (name, part) in schema[keyword].as_object().into_iter().flatten() {
                self.schema(part, &format!("{at}.{keyword}.{}", excerpt(name)), direction);
            }
        }
        for keyword in COMBINATORS.into_iter().chain(["prefixItems", "items"]) {
            for (index, part) in items(schema.get(keyword)).iter().enumerate() {
                self.schema(part, &format!("{at}.{keyword}[{index}]"), direction);
            }
        }
        for keyword in ["items", "additionalProperties", "not", "if", "then", "else"] {
            // `additionalProperties: false` is understood everywhere.
            let part = &schema[keyword];
            if part.is_object() || keyword == "items" && part.is_boolean() {
                self.schema(part, &format!("{at}.{keyword}"), direction);
            }
        }
    }
}
