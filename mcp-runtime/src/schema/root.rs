//! The root schemas of a handler: its arguments, and its result.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::tidy::{Form, has_type, remove_null, tidy};
use super::{Checker, Mirror, mirrors};
use crate::json::{self, Object};

/// Generates the schema of one Rust type.
pub(crate) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// `Option<Value>` has the same schema as `Value`, which would make it a required argument.
pub(crate) fn show_option(schema: Schema, schema_id: &str) -> Schema {
    if schema.as_bool() == Some(true) && schema_id.starts_with("Option<") {
        return schemars::json_schema!({ "anyOf": [{}, { "type": "null" }] });
    }
    schema
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true)
}

/// The arguments of a handler.
pub(crate) struct Input {
    /// JSON text, because a map would lose the order of the arguments.
    pub served: String,
    /// The served schema of each argument, in the order of declaration.
    pub arguments: Vec<(String, Value)>,
    pub required: Vec<String>,
    pub checker: Checker,
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP has headers"))]
    pub mirrors: Vec<Mirror>,
}

impl Input {
    /// A schema that the user wrote, which is served untouched.
    pub fn supplied(schema: &Value) -> Result<Self, String> {
        Ok(Self {
            checker: supplied_root(schema)?,
            served: schema.to_string(),
            mirrors: mirrors(schema)?,
            arguments: json::object(schema["properties"].clone()).into_iter().collect(),
            required: required_in(schema.get("required")).collect(),
        })
    }
}

fn supplied_root(schema: &Value) -> Result<Checker, String> {
    if schema["type"] != "object" {
        return Err("the root of a schema needs `\"type\": \"object\"`".into());
    }
    Checker::compile(schema, false)
}

fn required_in(list: Option<&Value>) -> impl Iterator<Item = String> {
    json::items(list).iter().filter_map(Value::as_str).map(str::to_owned)
}

/// Gathers a function's parameters into one object schema.
pub(crate) struct InputBuilder {
    generator: SchemaGenerator,
    arguments: Vec<(String, Value)>,
    required: Vec<String>,
    /// The values of a flattened map.
    others: Option<Value>,
}

impl InputBuilder {
    pub fn new() -> Self {
        let generator = settings().for_deserialize().into_generator();
        Self { generator, arguments: Vec::new(), required: Vec::new(), others: None }
    }

    /// A type's schema without `null`, and whether it allowed that.
    fn generate(&mut self, schema: SchemaFn) -> (Object, bool) {
        let mut node = json::object(schema(&mut self.generator).to_value());
        let nullable = remove_null(&mut node);
        (node, nullable)
    }

    /// Adds an argument. `keywords` come from its doc comment and its `#[arg(..)]`.
    pub fn argument(
        &mut self,
        name: &str,
        schema: SchemaFn,
        keywords: Object,
        defaulted: bool,
    ) -> Result<(), String> {
        let (mut node, nullable) = self.generate(schema);
        for (key, value) in keywords {
            let (keyword, fits) = match key.as_str() {
                "min" => ("minimum", is_number(&node)),
                "max" => ("maximum", is_number(&node)),
                "min_len" if has_type(&node, "array") => ("minItems", true),
                "max_len" if has_type(&node, "array") => ("maxItems", true),
                "min_len" => ("minLength", has_type(&node, "string")),
                "max_len" => ("maxLength", has_type(&node, "string")),
                "pattern" => ("pattern", has_type(&node, "string")),
                "header" => {
                    let is_primitive =
                        ["string", "integer", "boolean"].iter().any(|t| has_type(&node, t));
                    ("x-mcp-header", is_primitive)
                }
                other => (other, true),
            };
            if !fits || value.is_null() && keyword != "default" {
                return Err(format!(
                    "`{key}` does not fit the type of `{name}`: `min` and `max` are for finite numbers, \
                     `min_len` and `max_len` for strings and lists, `pattern` for strings, and \
                     `header` for strings, integers and booleans"
                ));
            }
            node.insert(keyword.into(), value);
        }
        self.add(name.into(), node.into(), !(nullable || defaulted))
    }

    /// Adds the fields of a struct as arguments, and returns their names. A map has no names of
    /// its own, and takes every argument that nothing else claims.
    pub fn flatten(&mut self, name: &str, schema: SchemaFn) -> Result<Option<Vec<String>>, String> {
        let (mut node, nullable) = self.generate(schema);
        if !has_type(&node, "object")
            || ["anyOf", "oneOf", "allOf"].iter().any(|k| node.contains_key(*k))
        {
            return Err(format!(
                "`{name}` cannot be flattened, because only a plain struct or a map gives the plain \
                 object that hosts want at the root; remove `flatten`"
            ));
        }
        let required: Vec<_> = required_in(node.get("required")).collect();
        let mut fields: Vec<_> =
            json::object(node.remove("properties").into()).into_iter().collect();
        // schemars keeps the order of declaration only in `required`.
        fields
            .sort_by_key(|(name, _)| required.iter().position(|r| r == name).unwrap_or(usize::MAX));
        let names = fields.iter().map(|(name, _)| name.clone()).collect();
        for (name, schema) in fields {
            let is_required = !nullable && required.contains(&name);
            self.add(name, schema, is_required)?;
        }
        match node.remove("additionalProperties").filter(|values| values != false) {
            Some(values) => {
                self.others = Some(values);
                Ok(None)
            }
            None => Ok(Some(names)),
        }
    }

    fn add(&mut self, name: String, schema: Value, required: bool) -> Result<(), String> {
        if self.arguments.iter().any(|(taken, _)| *taken == name) {
            return Err(format!("two arguments are named `{name}`; rename one"));
        }
        self.required.extend(required.then(|| name.clone()));
        self.arguments.push((name, schema));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Input, String> {
        let properties = json::object_of(self.arguments.iter().cloned());
        let mut root = json!({ "type": "object", "properties": properties });
        if !self.required.is_empty() {
            root["required"] = self.required.clone().into();
        }
        if let Some(others) = self.others {
            root["additionalProperties"] = others;
        }
        add_definitions(&mut root, &mut self.generator);
        tidy(&mut root, Form::Checked, false);
        let checker = Checker::compile(&root, true)?;
        tidy(&mut root, Form::Input, false);
        let mirrors = mirrors(&root)?;

        for (name, schema) in &mut self.arguments {
            *schema = root["properties"][name.as_str()].take();
        }
        let member = |key: &str, value: &Value| format!("{}:{value}", Value::from(key));
        let properties: Vec<_> = self.arguments.iter().map(|(k, v)| member(k, v)).collect();
        let mut served = format!(r#"{{"type":"object","properties":{{{}}}"#, properties.join(","));
        for keyword in ["required", "additionalProperties", "$defs"] {
            served.extend(root.get(keyword).map(|value| format!(",{}", member(keyword, value))));
        }
        served.push('}');
        Ok(Input { served, arguments: self.arguments, required: self.required, checker, mirrors })
    }
}

fn is_number(node: &Object) -> bool {
    has_type(node, "integer") || has_type(node, "number")
}

/// With inlining on, schemars leaves a definition only for a type that contains itself.
fn add_definitions(root: &mut Value, generator: &mut SchemaGenerator) {
    let definitions = generator.take_definitions(false);
    if !definitions.is_empty() {
        root["$defs"] = definitions.into();
    }
}

/// The structured result of a tool.
pub(crate) struct Output {
    pub served: Value,
    /// Whether values travel as `{"result": ..}`.
    pub wrapped: bool,
    /// Present when no Rust type guarantees that results fit.
    pub checker: Option<Checker>,
}

impl Output {
    pub fn derived(schema: SchemaFn) -> Self {
        let mut generator = settings().for_serialize().into_generator();
        let mut served = schema(&mut generator).to_value();
        let wrapped = served["type"] != "object";
        if wrapped {
            served = json!({ "type": "object", "properties": { "result": served }, "required": ["result"] });
        }
        add_definitions(&mut served, &mut generator);
        tidy(&mut served, Form::Output, false);
        Self { served, wrapped, checker: None }
    }

    pub fn supplied(schema: Value) -> Result<Self, String> {
        Ok(Self { checker: Some(supplied_root(&schema)?), served: schema, wrapped: false })
    }
}
