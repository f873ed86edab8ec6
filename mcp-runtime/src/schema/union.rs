//! Chooses the branch of a union that a value means.

use serde_json::Value;

use super::check::{Mode, Walk, describe, same, weight};
use super::compile::{Node, NodeId, Types, Union};
use super::problem::{Findings, Path};

impl Walk<'_> {
    pub fn union(&mut self, union: &Union, value: &mut Value, path: &Path<'_>, alone: bool) {
        let plausible: Vec<_> =
            union.branches.iter().copied().filter(|id| self.is_plausible(*id, value)).collect();
        match plausible[..] {
            [] => self.findings.expected(path, self.describe_forms(union), value),
            // A tagged enum ends here, so it is checked in linear time and with exact messages.
            [only] => self.value(only, value, path, alone),
            _ => self.try_branches(&plausible, union.exclusive, value, path, alone),
        }
    }

    fn try_branches(
        &mut self,
        branches: &[NodeId],
        exclusive: bool,
        value: &mut Value,
        path: &Path<'_>,
        alone: bool,
    ) {
        let fits = |id: &&NodeId| self.trial(**id, value, path, alone, Mode::Exact).count == 0;
        let exact: Vec<_> = branches.iter().filter(fits).copied().collect();
        if exact.len() > 1 && exclusive {
            return self.findings.expected(path, "a value that fits only one of its forms", value);
        }
        if !exact.is_empty() && self.mode == Mode::Exact {
            return;
        }
        let mut readings = Vec::new();
        for id in if exact.is_empty() { branches } else { &exact } {
            self.fuel = self.fuel.saturating_sub(weight(value));
            if self.fuel == 0 {
                return;
            }
            let mut reading = value.clone();
            readings.push((self.trial(*id, &mut reading, path, alone, self.mode), reading));
        }
        // A value that fits as it is stays as it is, even if a branch would repair it.
        readings.sort_by_key(|(found, reading)| {
            (found.count, !same(reading, value), found.ignored.len())
        });
        let mut readings = readings.into_iter();
        let Some((found, best)) = readings.next() else { return };
        if exact.is_empty() && found.count == 0 {
            let mut rivals = readings.filter(|(found, _)| found.count == 0);
            if rivals.any(|(_, rival)| exclusive || !same(&rival, &best)) {
                return self.findings.expected(
                    path,
                    "exact types, as several forms could be meant",
                    value,
                );
            }
        }
        if found.count == 0 {
            *value = best;
        }
        self.findings.absorb(found);
    }

    fn trial(
        &mut self,
        id: NodeId,
        value: &mut Value,
        path: &Path<'_>,
        alone: bool,
        mode: Mode,
    ) -> Findings {
        let mut walk = Walk { mode, findings: Findings::default(), ..*self };
        walk.value(id, value, path, alone);
        (self.fuel, self.room) = (walk.fuel, walk.room);
        walk.findings
    }

    /// Whether a branch has the value's type and its tag. Neither is repaired from here on: the
    /// union's own node has settled the type, and a string among string choices is a name.
    fn is_plausible(&self, id: NodeId, value: &Value) -> bool {
        let node = &self.nodes[id];
        if !node.types.has(Types::of(value)) {
            return false;
        }
        let Value::Object(members) = value else { return true };
        let tagged_otherwise =
            self.tags(node).any(|(key, name)| members.get(key).is_some_and(|tag| tag != name));
        let keyed_otherwise = self.only_key(node).is_some_and(|key| !members.contains_key(key));
        !tagged_otherwise && !keyed_otherwise
    }

    /// The required properties that can only be one string.
    fn tags<'n>(&'n self, node: &'n Node) -> impl Iterator<Item = (&'n str, &'n Value)> {
        node.required.iter().filter_map(|key| {
            match self.nodes[node.property(key)?].choices.as_deref()? {
                [name @ Value::String(_)] => Some((key.as_str(), name)),
                _ => None,
            }
        })
    }

    /// The key of an externally tagged variant.
    fn only_key<'n>(&self, node: &'n Node) -> Option<&'n str> {
        match (node.required.as_slice(), node.properties.as_deref()?) {
            ([key], [_]) if node.others == super::compile::Others::Forbidden => Some(key),
            _ => None,
        }
    }

    fn describe_forms(&self, union: &Union) -> String {
        let form = |id: &NodeId| {
            let node = &self.nodes[*id];
            match (self.tags(node).next(), self.only_key(node)) {
                (Some((key, name)), _) => format!("{{{key:?}: {name}, ..}}"),
                (None, Some(key)) => format!("{{{key:?}: ..}}"),
                (None, None) => describe(node),
            }
        };
        union.branches.iter().map(form).collect::<Vec<_>>().join(" or ")
    }
}
