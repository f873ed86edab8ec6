//! Checks a value against a compiled schema, and repairs its JSON type where one reading is left.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde_json::{Number, Value};

use super::compile::{Bound, Checker, Node, NodeId, Others, Types};
use super::problem::{Findings, Path, resembles};
use crate::footprint;
use crate::json::{self, Object};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Plain JSON Schema: nothing is changed, and unknown keys are nobody's concern.
    Exact,
    Repair,
    /// Repairs, and refuses every unknown key.
    Strict,
}

impl Checker {
    /// Checks the arguments of a call, and repairs them in place.
    pub fn check_arguments(&self, arguments: &mut Value, strict: bool) -> Findings {
        let mut findings = self.check(arguments, if strict { Mode::Strict } else { Mode::Repair });
        // Where several nodes describe one value, a repair for one can break an earlier one.
        if findings.repaired && findings.count == 0 {
            findings.absorb(self.check_exactly(arguments));
        }
        findings
    }

    /// Checks a value as it is.
    pub fn check_exactly(&self, value: &mut Value) -> Findings {
        self.check(value, Mode::Exact)
    }

    fn check(&self, value: &mut Value, mode: Mode) -> Findings {
        // Trying the branches of nested unions can take exponential time.
        let fuel = if self.has_unions { 100_000 + 256 * weight(value) } else { usize::MAX };
        let room = footprint::MOST_UNFOLDED;
        let mut walk = Walk { nodes: &self.nodes, mode, fuel, room, findings: Findings::default() };
        walk.value(0, value, &Path::Root, true);
        if walk.fuel == 0 {
            walk.findings = Findings::default();
            walk.findings
                .add(Path::Root, "too deeply nested to be checked; send something simpler");
        }
        walk.findings
    }
}

/// About how many values are in this one, counting a string as the values it might hold.
pub(super) fn weight(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.values().map(weight).sum(),
        Value::String(text) => text.len() / 64,
        _ => 0,
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(super) struct Walk<'a> {
    pub nodes: &'a [Node],
    pub mode: Mode,
    pub fuel: usize,
    /// The memory that is left for JSON found inside strings.
    pub room: usize,
    pub findings: Findings,
}

impl<'a> Walk<'a> {
    /// `alone` is false where other nodes describe further keys of the same object, so that this
    /// one cannot tell which keys are unknown.
    pub fn value(&mut self, id: NodeId, value: &mut Value, path: &Path<'_>, alone: bool) {
        self.fuel = self.fuel.saturating_sub(1);
        let node = &self.nodes[id];
        if self.fuel == 0 || !self.admit_type(node, value, path) {
            return;
        }
        if node.choices.as_ref().is_some_and(|choices| !choices.iter().any(|c| same(c, value))) {
            return self.findings.expected(path, describe(node), value);
        }
        let delegates = node.properties.is_none() && node.parts.len() + node.unions.len() == 1;
        match value {
            Value::Number(_) => self.number(node, value, path),
            Value::String(_) => self.string(node, value, path),
            Value::Array(items) => self.list(node, items, path),
            Value::Object(members) => self.object(node, members, path, alone && !delegates),
            Value::Null | Value::Bool(_) => {}
        }
        for part in &node.parts {
            self.value(*part, value, path, alone && delegates);
        }
        for union in &node.unions {
            self.union(union, value, path, alone && delegates);
        }
    }

    fn admit_type(&mut self, node: &Node, value: &mut Value, path: &Path<'_>) -> bool {
        let fits = |value: &Value| node.types.has(Types::of(value));
        if self.mode != Mode::Exact {
            if let Value::String(text) = value
                && !node.types.has(Types::STRING)
                && let Some(inside) = footprint::unfold(text, &mut self.room)
                && !inside.is_null()
                && fits(&inside)
                && path.depth() + depth(&inside) < json::MAX_DEPTH
            {
                *value = inside;
                self.findings.repaired = true;
            }
            // Past 2^53 a float no longer says which integer was meant.
            if value.is_f64()
                && node.types.and(Types::INTEGER.or(Types::FRACTION)) == Types::INTEGER
                && let Some(whole) =
                    value.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= 2f64.powi(53))
            {
                *value = (whole as i64).into();
            }
        }
        let admitted = fits(value);
        if !admitted {
            self.findings.expected(path, describe(node), value);
        }
        admitted
    }

    fn number(&mut self, node: &Node, value: &Value, path: &Path<'_>) {
        let Value::Number(number) = value else { return };
        let broken = node.bounds.iter().find_map(|(bound, limit)| {
            let order = compare(number, limit);
            let (holds, phrase) = match bound {
                Bound::AtLeast => (order.is_ge(), "at least"),
                Bound::AtMost => (order.is_le(), "at most"),
                Bound::Above => (order.is_gt(), "more than"),
                Bound::Below => (order.is_lt(), "less than"),
            };
            (!holds).then_some((phrase, limit))
        });
        if let Some((phrase, limit)) = broken {
            self.findings.expected(path, format_args!("{phrase} {limit}"), value);
        }
    }

    fn string(&mut self, node: &Node, value: &Value, path: &Path<'_>) {
        let Value::String(text) = value else { return };
        if node.length != (0, u64::MAX) {
            self.size(node.length, text.chars().count(), "characters", path);
        }
        if let Some(pattern) = node.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            self.findings.expected(path, format_args!("a string that matches `{pattern}`"), value);
        }
    }

    fn size(&mut self, (least, most): (u64, u64), size: usize, unit: &str, path: &Path<'_>) {
        let (phrase, limit) = match size as u64 {
            size if (least..=most).contains(&size) => return,
            _ if least == most => ("exactly", least),
            size if size < least => ("at least", least),
            _ => ("at most", most),
        };
        self.findings.add(path, format_args!("expected {phrase} {limit} {unit}, got {size}"));
    }

    fn list(&mut self, node: &Node, items: &mut [Value], path: &Path<'_>) {
        self.size(node.count, items.len(), "items", path);
        for (index, item) in items.iter_mut().enumerate() {
            if let Some(id) = node.positions.get(index).copied().or(node.items) {
                self.value(id, item, &Path::Index(path, index), true);
            }
        }
        if node.unique {
            let mut seen = HashSet::new();
            if let Some(index) = items.iter().position(|item| !seen.insert(canonical(item))) {
                self.findings.expected(
                    &Path::Index(path, index),
                    "no repeated item",
                    &items[index],
                );
            }
        }
    }

    fn object(&mut self, node: &'a Node, members: &mut Object, path: &Path<'_>, alone: bool) {
        let (mut unknown, mut absent) = (Vec::new(), Vec::new());
        for (key, member) in members.iter_mut() {
            let here = Path::Key(path, key);
            let property = node.property(key);
            if let Some(id) = property
                && member.is_null()
                && self.mode != Mode::Exact
                && !self.nodes[id].types.has(Types::of(member))
                && !node.required.contains(key)
            {
                absent.push(key.clone());
                continue;
            }
            let patterned = node.patterned.iter().filter(|(pattern, _)| pattern.is_match(key));
            let mut known = false;
            for id in property.into_iter().chain(patterned.map(|(_, id)| *id)) {
                known = true;
                self.value(id, member, &here, true);
            }
            match node.others {
                _ if known => {}
                Others::Match(id) => self.value(id, member, &here, true),
                Others::Unspecified if !alone || self.mode == Mode::Exact => {}
                Others::Unspecified | Others::Forbidden => unknown.push(key.clone()),
            }
        }
        for key in absent {
            members.remove(&key);
            self.findings.repaired = true;
        }
        let suggested = if unknown.is_empty() {
            Vec::new()
        } else {
            self.unknown_keys(node, &unknown, members, path)
        };
        for name in &node.required {
            if !members.contains_key(name) && !suggested.contains(&name.as_str()) {
                let expected =
                    node.property(name).map_or("a value".into(), |id| describe(&self.nodes[id]));
                self.findings
                    .add(Path::Key(path, name), format_args!("missing, expected {expected}"));
            }
        }
    }

    /// Judges the keys that a node does not name, and returns the names that it suggested.
    fn unknown_keys(
        &mut self,
        node: &'a Node,
        unknown: &[String],
        members: &Object,
        path: &Path<'_>,
    ) -> Vec<&'a str> {
        let forbidden = node.others == Others::Forbidden;
        let mut names = Vec::new();
        let is_record = self.gather_names(node, !forbidden, &mut names);
        let mut suggested = Vec::new();
        if !forbidden && is_record != Some(true) {
            return suggested;
        }
        for key in unknown.iter().filter(|key| !names.contains(&key.as_str())) {
            let here = Path::Key(path, key);
            let left_out = names.iter().copied().filter(|name| !members.contains_key(*name));
            if let Some(name) = resembles(key, left_out) {
                self.findings.add(here, format_args!("unknown key; did you mean `{name}`?"));
                suggested.push(name);
            } else if !forbidden && self.mode != Mode::Strict {
                self.findings.ignore(&here);
            } else if names.is_empty() {
                self.findings.add(here, "unknown key; none is expected here");
            } else {
                self.findings
                    .add(here, format_args!("unknown key; the keys are {}", names.join(", ")));
            }
        }
        suggested
    }

    /// Collects the keys that a node names. Returns whether those are all the keys that mean
    /// something, or `None` if the node says nothing about keys.
    fn gather_names(
        &self,
        node: &'a Node,
        with_companions: bool,
        names: &mut Vec<&'a str>,
    ) -> Option<bool> {
        names.extend(node.properties.iter().flatten().map(|(name, _)| name.as_str()));
        let is_map = matches!(node.others, Others::Match(_));
        let mut is_record =
            if is_map { Some(false) } else { node.properties.as_ref().map(|_| true) };
        for id in node.companions().filter(|_| with_companions) {
            if let Some(closed) = self.gather_names(&self.nodes[id], true, names) {
                is_record = Some(closed && is_record != Some(false));
            }
        }
        is_record
    }
}

/// What a node wants, as in "expected …".
pub(super) fn describe(node: &Node) -> String {
    match node.choices.as_deref() {
        Some([only]) => only.to_string(),
        Some(choices) => {
            format!(
                "one of {}",
                choices.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
            )
        }
        None => node.types.describe(),
    }
}

fn compare(left: &Number, right: &Number) -> Ordering {
    match (whole(left), whole(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Equal),
    }
}

fn whole(number: &Number) -> Option<i128> {
    let float =
        || number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e38).map(|n| n as i128);
    number.as_i128().or_else(float)
}

/// Equality as JSON Schema has it, where `1` is `1.0`.
pub(crate) fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare(left, right).is_eq(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => {
            canonical(left) == canonical(right)
        }
        _ => left == right,
    }
}

/// Text that is equal for equal values, whatever the order of keys or the spelling of numbers.
pub(crate) fn canonical(value: &Value) -> String {
    match value {
        Value::Number(n) => whole(n).map_or_else(|| format!("{:?}", n.as_f64()), |n| n.to_string()),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let mut members: Vec<_> =
                members.iter().map(|(k, v)| format!("{k:?}:{}", canonical(v))).collect();
            members.sort_unstable();
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    }
}
