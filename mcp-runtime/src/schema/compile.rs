//! Turns a schema into nodes that are quick to check a value against.

use std::collections::{BTreeSet, HashMap};

use regex_lite::Regex;
use serde_json::{Number, Value};

use crate::json::{self, Object};

/// A compiled schema. The root is the first node.
pub(crate) struct Checker {
    pub(super) nodes: Vec<Node>,
    pub(super) has_unions: bool,
    /// The constraints that are served but not checked.
    pub unenforced: BTreeSet<String>,
}

pub(super) type NodeId = usize;

/// A set of JSON types.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Types(u8);

impl Types {
    const NAMES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
    pub const NONE: Self = Self(0);
    pub const INTEGER: Self = Self(1 << 2);
    /// A number with a fraction. The type `number` is this and `INTEGER`.
    pub const FRACTION: Self = Self(1 << 3);
    pub const STRING: Self = Self(1 << 4);
    pub const ANY: Self = Self(0x7f);

    fn named(name: &Value) -> Result<Self, String> {
        match Self::NAMES.iter().position(|known| name == known) {
            Some(3) => Ok(Self::INTEGER.or(Self::FRACTION)),
            Some(bit) => Ok(Self(1 << bit)),
            None => Err(format!("{name} is not a JSON type")),
        }
    }

    pub fn of(value: &Value) -> Self {
        Self(match value {
            Value::Null => 1,
            Value::Bool(_) => 1 << 1,
            // Spares the common case the conversion to a float.
            Value::Number(n) if n.is_i64() => Self::INTEGER.0,
            Value::Number(n) if n.as_f64().is_some_and(|n| n.fract() == 0.0) => Self::INTEGER.0,
            Value::Number(_) => Self::FRACTION.0,
            Value::String(_) => Self::STRING.0,
            Value::Array(_) => 1 << 5,
            Value::Object(_) => 1 << 6,
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }

    /// As in "expected an integer or null".
    pub fn describe(self) -> String {
        let phrases =
            ["null", "a boolean", "an integer", "a number", "a string", "a list", "an object"];
        let shown =
            |bit: &usize| self.0 >> bit & 1 == 1 && !(*bit == 2 && self.has(Self::FRACTION));
        match self {
            Self::ANY => "a value".into(),
            Self::NONE => "nothing".into(),
            _ => {
                (0..7).rev().filter(shown).map(|bit| phrases[bit]).collect::<Vec<_>>().join(" or ")
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    AtLeast,
    AtMost,
    Above,
    Below,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Others {
    /// The schema says nothing of keys that it does not name.
    Unspecified,
    Forbidden,
    Match(NodeId),
}

pub(super) struct Union {
    pub branches: Vec<NodeId>,
    /// `oneOf` rather than `anyOf`.
    pub exclusive: bool,
}

pub(super) struct Node {
    /// After compiling, narrowed to what its unions, references and choices leave possible.
    pub types: Types,
    pub choices: Option<Vec<Value>>,
    pub bounds: Vec<(Bound, Number)>,
    pub length: (u64, u64),
    pub pattern: Option<Regex>,
    pub count: (u64, u64),
    pub unique: bool,
    pub positions: Vec<NodeId>,
    pub items: Option<NodeId>,
    pub properties: Option<Vec<(String, NodeId)>>,
    pub required: Vec<String>,
    pub patterned: Vec<(Regex, NodeId)>,
    pub others: Others,
    /// `allOf`, and the target of `$ref`.
    pub parts: Vec<NodeId>,
    pub unions: Vec<Union>,
}

impl Node {
    fn any() -> Self {
        Self {
            types: Types::ANY,
            choices: None,
            bounds: Vec::new(),
            length: (0, u64::MAX),
            pattern: None,
            count: (0, u64::MAX),
            unique: false,
            positions: Vec::new(),
            items: None,
            properties: None,
            required: Vec::new(),
            patterned: Vec::new(),
            others: Others::Unspecified,
            parts: Vec::new(),
            unions: Vec::new(),
        }
    }

    pub fn property(&self, name: &str) -> Option<NodeId> {
        self.properties.iter().flatten().find(|(key, _)| key == name).map(|(_, node)| *node)
    }

    /// The nodes that describe the same value as this one.
    pub fn companions(&self) -> impl Iterator<Item = NodeId> {
        self.parts.iter().chain(self.unions.iter().flat_map(|union| &union.branches)).copied()
    }
}

const UNENFORCED: &[&str] = &[
    "multipleOf",
    "not",
    "if",
    "contains",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
    "additionalItems",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
];

/// This still rounds to `f32::MAX`. serde would turn a larger number into infinity.
const LARGEST_F32: f64 = 3.402_823_56e38;

impl Checker {
    /// `from_rust` makes `format` binding where it names the width of a number.
    pub fn compile(root: &Value, from_rust: bool) -> Result<Self, String> {
        let checker = Self { nodes: Vec::new(), has_unions: false, unenforced: BTreeSet::new() };
        let mut compiler = Compiler { root, from_rust, checker, references: HashMap::new() };
        compiler.reference("#")?;
        let mut checker = compiler.checker;
        let mut narrowed = vec![false; checker.nodes.len()];
        for id in 0..narrowed.len() {
            checker.narrow(id, &mut narrowed, 0)?;
        }
        Ok(checker)
    }

    fn narrow(&mut self, id: NodeId, narrowed: &mut [bool], depth: usize) -> Result<(), String> {
        if narrowed[id] {
            return Ok(());
        }
        if depth > json::MAX_DEPTH {
            return Err(
                "a `$ref` leads back to itself without entering a property or an item".into()
            );
        }
        for companion in self.nodes[id].companions().collect::<Vec<_>>() {
            self.narrow(companion, narrowed, depth + 1)?;
        }
        let (node, types_of) = (&self.nodes[id], |id: &NodeId| self.nodes[*id].types);
        let unions = node
            .unions
            .iter()
            .map(|u| u.branches.iter().map(types_of).fold(Types::NONE, Types::or));
        let choices =
            node.choices.iter().map(|all| all.iter().map(Types::of).fold(Types::NONE, Types::or));
        let types = node
            .parts
            .iter()
            .map(types_of)
            .chain(unions)
            .chain(choices)
            .fold(node.types, Types::and);
        self.nodes[id].types = types;
        narrowed[id] = true;
        Ok(())
    }
}

struct Compiler<'a> {
    root: &'a Value,
    from_rust: bool,
    checker: Checker,
    references: HashMap<String, NodeId>,
}

impl Compiler<'_> {
    fn reference(&mut self, target: &str) -> Result<NodeId, String> {
        if let Some(id) = self.references.get(target) {
            return Ok(*id);
        }
        let pointer = target.strip_prefix('#').map(percent_encoding::percent_decode_str);
        let schema = pointer.and_then(|pointer| self.root.pointer(&pointer.decode_utf8_lossy()));
        let schema = schema
            .ok_or_else(|| format!("`$ref` {target:?} is no JSON pointer into this schema"))?;
        self.references.insert(target.into(), self.checker.nodes.len());
        self.node(schema)
    }

    fn node(&mut self, schema: &Value) -> Result<NodeId, String> {
        let id = self.checker.nodes.len();
        self.checker.nodes.push(Node::any());
        self.checker.nodes[id] = match schema {
            Value::Bool(true) => Node::any(),
            Value::Bool(false) => Node { types: Types::NONE, ..Node::any() },
            Value::Object(keywords) => self.keywords(keywords)?,
            other => return Err(format!("{other} is not a schema")),
        };
        Ok(id)
    }

    fn nodes(&mut self, schemas: &[Value]) -> Result<Vec<NodeId>, String> {
        schemas.iter().map(|schema| self.node(schema)).collect()
    }

    fn regex(&mut self, pattern: &str) -> Option<Regex> {
        let regex = Regex::new(pattern).ok();
        if regex.is_none() {
            self.checker.unenforced.insert(format!("pattern {pattern:?}"));
        }
        regex
    }

    fn keywords(&mut self, keywords: &Object) -> Result<Node, String> {
        let mut node = Node::any();
        for (keyword, value) in keywords {
            let size = |default| value.as_u64().unwrap_or(default);
            match (keyword.as_str(), value) {
                ("type", Value::Array(names)) => {
                    node.types = names
                        .iter()
                        .try_fold(Types::NONE, |all, name| Types::named(name).map(|t| all.or(t)))?;
                }
                ("type", name) => node.types = Types::named(name)?,
                ("enum", Value::Array(choices)) => node.choices = Some(choices.clone()),
                ("const", only) => node.choices = Some(vec![only.clone()]),
                ("minimum", Value::Number(n)) => node.bounds.push((Bound::AtLeast, n.clone())),
                ("maximum", Value::Number(n)) => node.bounds.push((Bound::AtMost, n.clone())),
                ("exclusiveMinimum", Value::Number(n)) => {
                    node.bounds.push((Bound::Above, n.clone()))
                }
                ("exclusiveMaximum", Value::Number(n)) => {
                    node.bounds.push((Bound::Below, n.clone()))
                }
                ("minLength", _) => node.length.0 = size(0),
                ("maxLength", _) => node.length.1 = size(u64::MAX),
                ("minItems", _) => node.count.0 = size(0),
                ("maxItems", _) => node.count.1 = size(u64::MAX),
                ("uniqueItems", _) => node.unique = value == true,
                ("pattern", Value::String(pattern)) => node.pattern = self.regex(pattern),
                ("prefixItems" | "items", Value::Array(schemas)) => {
                    node.positions = self.nodes(schemas)?
                }
                ("items", schema) => node.items = Some(self.node(schema)?),
                ("required", Value::Array(names)) => {
                    node.required =
                        names.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                }
                ("properties", Value::Object(schemas)) => {
                    let compiled =
                        schemas.iter().map(|(name, schema)| Ok((name.clone(), self.node(schema)?)));
                    node.properties = Some(compiled.collect::<Result<_, String>>()?);
                }
                ("additionalProperties", Value::Bool(false)) => node.others = Others::Forbidden,
                ("additionalProperties", schema) => node.others = Others::Match(self.node(schema)?),
                ("$ref", Value::String(target)) => node.parts.push(self.reference(target)?),
                ("allOf", Value::Array(schemas)) => node.parts.extend(self.nodes(schemas)?),
                ("anyOf" | "oneOf", Value::Array(schemas)) => {
                    self.checker.has_unions = true;
                    node.unions.push(Union {
                        branches: self.nodes(schemas)?,
                        exclusive: keyword == "oneOf",
                    });
                }
                ("required" | "properties" | "enum" | "anyOf" | "oneOf" | "allOf" | "$ref", _) => {
                    return Err(format!("`{keyword}` cannot be {value}"));
                }
                (other, _) if UNENFORCED.contains(&other) => {
                    self.checker.unenforced.insert(other.into());
                }
                _ => {}
            }
        }
        for (pattern, schema) in
            keywords.get("patternProperties").and_then(Value::as_object).into_iter().flatten()
        {
            match self.regex(pattern) {
                Some(regex) => node.patterned.push((regex, self.node(schema)?)),
                // Without the pattern, no key can be told to be an additional one.
                None => node.others = Others::Match(self.node(&Value::Bool(true))?),
            }
        }
        let format = keywords.get("format").and_then(Value::as_str).filter(|_| self.from_rust);
        if let Some((least, most)) = format.and_then(super::integer_range) {
            node.bounds.extend([(Bound::AtLeast, least.into()), (Bound::AtMost, most.into())]);
        }
        if format == Some("float") {
            let limits = [(Bound::AtLeast, -LARGEST_F32), (Bound::AtMost, LARGEST_F32)];
            let bound = |(bound, limit)| Some((bound, Number::from_f64(limit)?));
            node.bounds.extend(limits.into_iter().filter_map(bound));
        }
        Ok(node)
    }
}
