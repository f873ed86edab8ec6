//! Chooses the branch of a union that a value means.

use std::fmt;

use serde_json::Value;

use super::equality::same;
use super::node::{Checker, Node, NodeId, Others, Types, Union};
use super::problem::Path;
use super::rules::Outcome;
use super::walk::{Applied, Walk};
use crate::json;

pub(super) fn choose(
    walk: &mut Walk<'_>,
    union: &Union,
    value: &mut Value,
    path: &Path<'_>,
    applied: &mut Applied,
) {
    if !walk.spend(union.branches.len()) {
        return;
    }
    let checker = walk.checker;
    let plausible: Vec<_> =
        union.branches.iter().copied().filter(|id| checker.is_plausible(*id, value)).collect();
    match plausible[..] {
        // A tagged enum ends here, so it is checked in linear time and with exact messages.
        [only] => walk.apply(only, value, path, applied),
        _ if refuses_tag(walk, union, &plausible, value, path) => {}
        [] => walk.expected(path, &Forms(checker, union), value),
        _ if walk.repairs => repair(walk, &plausible, union.exclusive, value, path, applied),
        _ => judge(walk, &plausible, union, value, path, applied),
    }
}

/// Where every kind of object has the same tag, a missing or unknown one is the whole problem.
fn refuses_tag(
    walk: &mut Walk<'_>,
    union: &Union,
    plausible: &[NodeId],
    value: &Value,
    path: &Path<'_>,
) -> bool {
    let (checker, Value::Object(members)) = (walk.checker, value) else { return false };
    let objects = || {
        union.branches.iter().map(|id| &checker.nodes[*id]).filter(|n| n.types.has(Types::OBJECT))
    };
    let name = |node, key| checker.tags(node).find(|tag| tag.0 == key).map(|tag| tag.1);
    let mut keys = objects().take(1).flat_map(|node| checker.tags(node)).map(|(key, _)| key);
    let Some(key) = keys.find(|key| objects().all(|node| name(node, *key).is_some())) else {
        return false;
    };
    let names = fmt::from_fn(|f| {
        let mut separator = "one of ";
        let mut names = objects().filter_map(|node| name(node, key));
        names.try_for_each(|name| write!(f, "{}{name}", std::mem::replace(&mut separator, ", ")))
    });
    match members.get(key) {
        None => walk.misfit(&Path::Key(path, key), &format_args!("missing, expected {names}")),
        Some(tag) if plausible.is_empty() && objects().all(|n| name(n, key) != Some(tag)) => {
            walk.expected(&Path::Key(path, key), &names, tag);
        }
        Some(_) => return false,
    }
    true
}

fn try_branch(
    walk: &mut Walk<'_>,
    id: NodeId,
    repairs: bool,
    value: &mut Value,
    path: &Path<'_>,
) -> (Outcome, Applied) {
    let mut applied = Applied::default();
    (walk.trial(repairs, |walk| walk.apply(id, value, path, &mut applied)), applied)
}

/// Keeps what was found under the branch that fits best. The keys of all that fit as well count as
/// known.
fn judge(
    walk: &mut Walk<'_>,
    branches: &[NodeId],
    union: &Union,
    value: &mut Value,
    path: &Path<'_>,
    applied: &mut Applied,
) {
    let rank =
        |found: &Outcome| (found.misfits, found.findings.count, found.findings.ignored.len());
    let (mut best, mut equals) = (None::<Outcome>, Vec::new());
    for id in branches {
        let (found, nodes) = try_branch(walk, *id, false, value, path);
        let least = best.as_ref().map_or(usize::MAX, |best| best.misfits);
        if found.misfits < least {
            equals.clear();
        }
        if found.misfits <= least {
            equals.push(nodes);
        }
        if best.as_ref().is_none_or(|best| rank(&found) < rank(best)) {
            best = Some(found);
        }
    }
    let Some(best) = best else { return };
    if equals.len() > 1 && best.misfits == 0 && union.exclusive {
        return walk.expected(path, &"a value that fits only one of its forms", value);
    }
    // The problems under one branch would hide that another is as near.
    if equals.len() > 1 && best.misfits > 0 && value.is_object() {
        let forms = Forms(walk.checker, union);
        walk.object_to(path, &format_args!("fits none of its forms, which are {forms}"));
    }
    for other in equals {
        walk.spend(other.nodes.len());
        applied.nodes.extend(other.nodes);
        applied.names_all |= other.names_all;
    }
    walk.found.absorb(best);
}

/// A value that fits a branch as it is keeps its types, even if another branch would repair it.
fn repair(
    walk: &mut Walk<'_>,
    branches: &[NodeId],
    exclusive: bool,
    value: &mut Value,
    path: &Path<'_>,
    applied: &mut Applied,
) {
    let mut fits = |id: &NodeId| try_branch(walk, *id, false, value, path).0.misfits == 0;
    let exact: Vec<_> = branches.iter().copied().filter(&mut fits).collect();
    let rank = |found: &Outcome| (found.misfits, !found.repairs.is_empty());
    let (mut best, mut is_ambiguous) = (None::<(Outcome, Applied, Value)>, false);
    for id in if exact.is_empty() { branches } else { &exact } {
        if !walk.spend(json::weight(value)) {
            return;
        }
        let mut reading = value.clone();
        let (found, nodes) = try_branch(walk, *id, true, &mut reading, path);
        if let Some((leader, _, rival)) = &best {
            let both_fit = exact.is_empty() && leader.misfits == 0 && found.misfits == 0;
            is_ambiguous |= both_fit && (exclusive || !same(rival, &reading));
            if rank(leader) <= rank(&found) {
                continue;
            }
        }
        best = Some((found, nodes, reading));
    }
    match best {
        Some((found, nodes, reading)) if !is_ambiguous => {
            *value = reading;
            applied.nodes.extend(nodes.nodes);
            applied.names_all |= nodes.names_all;
            walk.found.absorb(found);
        }
        // It stays as it is, and is then refused for its types.
        _ => walk.found.misfits += 1,
    }
}

impl Checker {
    /// Whether a branch has the value's type and its tag. Neither is repaired from here on: the
    /// union's own node has settled the type, and a string among string choices is a name.
    pub(super) fn is_plausible(&self, id: NodeId, value: &Value) -> bool {
        let node = &self.nodes[id];
        if !node.types.has(Types::of(value)) {
            return false;
        }
        let Value::Object(members) = value else { return true };
        let is_tagged_otherwise =
            self.tags(node).any(|(key, name)| members.get(key).is_some_and(|tag| tag != name));
        !is_tagged_otherwise && only_key(node).is_none_or(|key| members.contains_key(key))
    }

    fn tags<'n>(&'n self, node: &'n Node) -> impl Iterator<Item = (&'n str, &'n Value)> {
        node.tags.iter().filter_map(|(owner, place)| {
            let property = &self.nodes[*owner].named_properties()[*place];
            Some((property.name.as_str(), self.nodes[property.node].only_string()?))
        })
    }
}

/// The key of an externally tagged variant.
fn only_key(node: &Node) -> Option<&str> {
    match (node.required.as_slice(), node.named_properties()) {
        ([key], [_]) if node.others == Others::Forbidden => Some(key),
        _ => None,
    }
}

/// What a union wants, as in "expected …".
struct Forms<'a>(&'a Checker, &'a Union);

impl fmt::Display for Forms<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, id) in self.1.branches.iter().enumerate() {
            let node = &self.0.nodes[*id];
            f.write_str(if index == 0 { "" } else { " or " })?;
            match (self.0.tags(node).next(), node.required.as_slice()) {
                (Some((key, name)), _) => write!(f, "{{{key:?}: {name}, ..}}")?,
                (None, [first, rest @ ..]) => {
                    write!(f, "{{{first:?}: ..")?;
                    rest.iter().try_for_each(|key| write!(f, ", {key:?}: .."))?;
                    f.write_str("}")?;
                }
                (None, []) => write!(f, "{node}")?,
            }
        }
        Ok(())
    }
}
