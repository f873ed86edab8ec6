//! Rewrites what schemars generates into the form that the fewest hosts refuse.

use serde_json::{Value, json};

use crate::json::{self, Object};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// What arguments are checked against. It keeps what hosts dislike but the type needs:
    /// positions in a tuple, the width of an integer, `null` inside a list.
    Checked,
    /// What is served for an input.
    Input,
    /// What is served for an output.
    Output,
}

const UNIONS: [&str; 2] = ["anyOf", "oneOf"];

/// Tidies a schema in place. `optional` says that leaving the value out is how to say `null`.
pub(super) fn tidy(schema: &mut Value, form: Form, optional: bool) {
    let mut node = match schema.take() {
        Value::Object(node) => node,
        Value::Bool(false) => json::object(json!({ "not": {} })),
        _ => Object::new(),
    };
    let nullable = remove_null(&mut node);
    merge_constants(&mut node);
    tidy_children(&mut node, form);
    if form == Form::Output {
        keep_what_the_type_guarantees(&mut node);
    }
    if form != Form::Checked {
        simplify_for_hosts(&mut node);
    }
    if nullable && (form == Form::Output || form == Form::Checked && !optional) {
        allow_null(&mut node);
    }
    *schema = node.into();
}

/// Removes `null` from what a schema allows, and tells whether it was there.
pub(super) fn remove_null(node: &mut Object) -> bool {
    let mut found = false;
    let mut remove = |list: &mut Vec<Value>, is_null: fn(&Value) -> bool| {
        found |= list.iter().any(is_null);
        list.retain(|item| !is_null(item));
    };
    if node.get("default").is_some_and(Value::is_null) {
        node.remove("default");
    }
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        remove(choices, Value::is_null);
    }
    if let Some(Value::Array(types)) = node.get_mut("type") {
        remove(types, |name| name == "null");
        if let [only] = types.as_mut_slice() {
            node["type"] = only.take();
        }
    }
    for keyword in UNIONS {
        let Some(Value::Array(branches)) = node.get_mut(keyword) else { continue };
        remove(branches, |branch| {
            branch["type"] == "null" || branch.get("const") == Some(&Value::Null)
        });
        if let [only] = branches.as_slice() {
            let only = json::object(only.clone());
            let is_note = |key: &str| [keyword, "description", "default", "title"].contains(&key);
            if only.keys().all(|key| is_note(key) || !node.contains_key(key)) {
                node.remove(keyword);
                for (key, value) in only {
                    node.entry(key).or_insert(value);
                }
                return remove_null(node) | found;
            }
        }
    }
    found
}

fn allow_null(node: &mut Object) {
    if ["$ref", "anyOf", "oneOf", "allOf"].iter().any(|keyword| node.contains_key(*keyword)) {
        let description = node.remove("description");
        *node = json::object(json!({ "anyOf": [node, { "type": "null" }] }));
        node.extend(description.map(|text| ("description".into(), text)));
        return;
    }
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.push(Value::Null);
    }
    match node.get_mut("type") {
        Some(Value::Array(types)) => types.push("null".into()),
        Some(only) => *only = json!([only, "null"]),
        None => {}
    }
}

/// Turns `const`, and the unit variants of a union, into one `enum`.
fn merge_constants(node: &mut Object) {
    if let Some(only) = node.remove("const") {
        node.insert("enum".into(), json!([only]));
    }
    for keyword in UNIONS {
        let Some(Value::Array(branches)) = node.get_mut(keyword) else { continue };
        let (mut choices, mut docs) = (Vec::new(), Vec::new());
        branches.retain(|branch| {
            let names = match branch.get("const") {
                Some(only) => std::slice::from_ref(only),
                None => json::items(branch.get("enum")),
            };
            if names.is_empty() || !names.iter().all(Value::is_string) {
                return true;
            }
            if let ([Value::String(name)], Some(doc)) = (names, branch["description"].as_str()) {
                docs.push(format!("- {name}: {doc}"));
            }
            choices.extend_from_slice(names);
            false
        });
        if choices.is_empty() {
            continue;
        }
        let merged = json!({ "type": "string", "enum": choices });
        if branches.is_empty() {
            node.remove(keyword);
            node.extend(json::object(merged));
        } else {
            branches.insert(0, merged);
        }
        if !docs.is_empty() {
            let own = node.get("description").and_then(Value::as_str).map(str::to_owned);
            let lines: Vec<_> = own.into_iter().chain(docs).collect();
            node.insert("description".into(), lines.join("\n").into());
        }
    }
}

fn tidy_children(node: &mut Object, form: Form) {
    let required = json::items(node.get("required")).to_vec();
    for (keyword, child) in node.iter_mut() {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    tidy(property, form, !required.iter().any(|required| required == name));
                }
            }
            ("patternProperties" | "$defs", Value::Object(schemas)) => {
                schemas.values_mut().for_each(|schema| tidy(schema, form, false));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(|schema| tidy(schema, form, false));
            }
            ("not", Value::Object(excluded)) => merge_constants(excluded),
            ("items", schema) | ("additionalProperties", schema @ Value::Object(_)) => {
                tidy(schema, form, false);
            }
            _ => {}
        }
    }
}

/// Attributes such as `#[schemars(range(..))]` do not bind `Serialize`, and a client discards a
/// result that breaks its schema.
fn keep_what_the_type_guarantees(node: &mut Object) {
    let format = node.get("format").and_then(Value::as_str).unwrap_or_default();
    let range = super::integer_range(format);
    if ["email", "uri"].contains(&format) {
        node.remove("format");
    }
    if node.remove("minimum").is_some() {
        node.extend(range.map(|(least, _)| ("minimum".into(), least.into())));
    }
    if node.remove("maximum").is_some() {
        node.extend(range.map(|(_, most)| ("maximum".into(), most.into())));
    }
    if !node.contains_key("prefixItems") {
        node.remove("minItems");
        node.remove("maxItems");
    }
    for keyword in ["minLength", "maxLength", "pattern", "contains", "multipleOf"] {
        node.remove(keyword);
    }
}

fn simplify_for_hosts(node: &mut Object) {
    node.remove("$schema");
    if has_type(node, "integer") || has_type(node, "number") {
        node.remove("format");
    }
    // serde takes the first variant that fits, and more hosts know `anyOf`.
    if !node.contains_key("anyOf")
        && let Some(branches) = node.remove("oneOf")
    {
        node.insert("anyOf".into(), branches);
    }
    if let Some(Value::Array(positions)) = node.remove("prefixItems") {
        let mut distinct = Vec::new();
        for schema in positions.into_iter().chain(node.remove("items")) {
            if !distinct.contains(&schema) {
                distinct.push(schema);
            }
        }
        let items =
            if distinct.len() == 1 { distinct.remove(0) } else { json!({ "anyOf": distinct }) };
        node.insert("items".into(), items);
    }
    if has_type(node, "array") {
        node.entry("items").or_insert_with(|| json!({}));
    }
}

pub(super) fn has_type(node: &Object, name: &str) -> bool {
    let types = node.get("type");
    types.is_some_and(|only| only == name) || json::items(types).iter().any(|each| each == name)
}
