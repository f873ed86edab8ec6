//! The schema of a form: a flat object of the few kinds of field that clients can draw.

use serde_json::{Value, json};

use super::{Checker, Input, InputBuilder, SchemaFn, list_problems};
use crate::json::{self, Object};

pub(crate) struct Form {
    pub served: Value,
    /// Whether we wrote the schema, and so may adapt it to a revision.
    pub is_derived: bool,
    /// Also knows constraints that a form cannot show, such as `pattern`.
    checker: Checker,
}

impl Form {
    /// The form for a Rust type, or why there is none.
    pub fn derived(schema: SchemaFn) -> Result<Self, String> {
        let mut builder = InputBuilder::new();
        if !matches!(builder.flatten("form", schema), Ok(Some(_))) {
            return Err("it is no struct with named fields; make it a field of one".into());
        }
        let Input { arguments, required, checker, .. } = builder.finish()?;
        let (mut properties, mut unfit) = (Object::new(), Vec::new());
        for (name, schema) in arguments {
            match field(&schema) {
                Some(field) => drop(properties.insert(name, field.into())),
                None => unfit.push(format!("`{name}`")),
            }
        }
        if !unfit.is_empty() {
            return Err(format!(
                "no field can hold {}; use a string, a number, a `bool`, an enum of unit variants, \
                 a list of such an enum, or an `Option` of one of these",
                unfit.join(", ")
            ));
        }
        let mut served = json!({ "type": "object", "properties": properties });
        if !required.is_empty() {
            served["required"] = required.into();
        }
        Ok(Self { served, is_derived: true, checker })
    }

    /// A schema that the user wrote, which is sent untouched.
    pub fn supplied(served: Value) -> Result<Self, String> {
        Ok(Self { checker: Input::supplied(&served)?.checker, served, is_derived: false })
    }

    /// Checks what the user entered, and repairs its JSON types as for a tool's arguments.
    pub fn check(&self, content: &mut Value) -> Result<(), String> {
        let findings = self.checker.check_arguments(content, false);
        if findings.count > 0 {
            return Err(list_problems("it does not fit the form", &findings));
        }
        Ok(())
    }
}

/// What a form can say of this schema, or `None` if no kind of field takes its values.
fn field(schema: &Value) -> Option<Object> {
    let is_choice = |schema: &Value| schema["type"] == "string" && schema["enum"].is_array();
    let constraints: &[&str] = match schema["type"].as_str()? {
        "string" if is_choice(schema) => &["enum"],
        "string" => &["minLength", "maxLength"],
        "integer" | "number" => &["minimum", "maximum"],
        "boolean" => &[],
        "array" if is_choice(&schema["items"]) => &["minItems", "maxItems"],
        _ => return None,
    };
    let mut field = json::object(schema.clone());
    field.retain(|keyword, value| match keyword.as_str() {
        "type" | "title" | "description" | "default" => true,
        "format" => ["date", "date-time", "email", "uri"].iter().any(|known| value == known),
        other => constraints.contains(&other),
    });
    if let Some(items) = schema.get("items") {
        field.insert("items".into(), json!({ "type": "string", "enum": items["enum"] }));
    }
    Some(field)
}
