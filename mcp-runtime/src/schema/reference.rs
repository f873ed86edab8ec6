//! Finds the schema that a `$ref` names. Nothing is ever fetched.

use std::collections::HashMap;
use std::ptr;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::json;

/// A schema, with the one that its references start from: the root, or the nearest with an `$id`.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub schema: &'a Value,
    pub resource: &'a Value,
}

impl<'a> Located<'a> {
    pub fn root(schema: &'a Value) -> Self {
        Self { schema, resource: schema }
    }

    pub fn inner(self, schema: &'a Value) -> Self {
        let has_id = schema["$id"].as_str().is_some_and(|id| !id.starts_with('#'));
        Self { schema, resource: if has_id { schema } else { self.resource } }
    }
}

pub(super) struct Targets<'a> {
    root: &'a Value,
    /// By `$id`, and by its last segment, which is how a relative reference names a sibling.
    resources: HashMap<&'a str, &'a Value>,
    /// By the address of their resource, and their name.
    anchors: HashMap<(usize, &'a str), &'a Value>,
}

impl<'a> Targets<'a> {
    pub fn of(root: &'a Value) -> Self {
        let mut this = Self { root, resources: HashMap::new(), anchors: HashMap::new() };
        this.index(Located::root(root));
        this
    }

    fn index(&mut self, at: Located<'a>) {
        let text = |keyword| at.schema.get(keyword).and_then(Value::as_str);
        // Before 2019-09 an anchor was an `$id`, or an `id`, that starts with `#`.
        let old = ["$id", "id"].map(|keyword| text(keyword)?.strip_prefix('#'));
        for name in [text("$anchor"), text("$dynamicAnchor")].into_iter().chain(old).flatten() {
            self.anchors.insert((ptr::from_ref(at.resource).addr(), name), at.schema);
        }
        if let Some(id) = text("$id").filter(|id| !id.starts_with('#')) {
            let id = id.trim_end_matches('#');
            self.resources.insert(id, at.schema);
            self.resources.entry(id.rsplit('/').next().unwrap_or(id)).or_insert(at.schema);
        }
        for (keyword, value) in at.schema.as_object().into_iter().flatten() {
            let inner: Vec<_> = match (keyword.as_str(), value) {
                ("const" | "default" | "enum" | "examples", _) => continue,
                ("$defs" | "definitions" | "properties", Value::Object(named)) => {
                    named.values().collect()
                }
                (_, Value::Array(schemas)) => schemas.iter().collect(),
                _ => vec![value],
            };
            for schema in inner.into_iter().filter(|schema| schema.is_object()) {
                self.index(at.inner(schema));
            }
        }
    }

    pub fn resolve(&self, from: Located<'a>, target: &str) -> Result<Located<'a>, String> {
        let (uri, fragment) = target.split_once('#').unwrap_or((target, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let inside = |resource: &'a Value| {
            let schema = match fragment.is_empty() || fragment.starts_with('/') {
                true => resource.pointer(&fragment)?,
                false => self.anchors.get(&(ptr::from_ref(resource).addr(), &*fragment))?,
            };
            Some(Located::root(resource).inner(schema))
        };
        let found = match uri {
            // Generators put an `$id` on a part and still point from the root.
            "" => inside(from.resource).or_else(|| inside(self.root)),
            _ => self.resources.get(uri).and_then(|resource| inside(resource)),
        };
        found.ok_or_else(|| {
            format!("`$ref` {:?} names nothing in this schema", json::excerpt(target))
        })
    }
}
