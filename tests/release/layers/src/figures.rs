//! Figures by which two checkouts can be compared. Tests count in none of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::parse::{ROOT, Tree};
use crate::resolve::{Target, imports, resolve};
use crate::rules::{circles, through_lib};

pub fn figures(tree: &Tree) -> String {
    let lines: usize = tree.lines.values().map(Vec::len).sum();
    let is_gate = |line: &&String| {
        !line.trim_start().starts_with("//") && line.contains("cfg") && line.contains("feature =")
    };
    let gates = tree.lines.values().map(|lines| lines.iter().filter(is_gate).count());
    let gates: Vec<_> = gates.filter(|count| *count > 0).collect();
    let imports = imports(tree);
    let circles = circles(&imports);
    let edges: BTreeSet<_> = circles.iter().flat_map(|circle| circle.keys().copied()).collect();
    let files: BTreeSet<_> = edges.iter().map(|(from, _)| from).collect();
    let pairs = edges.iter().filter(|&&(from, to)| from < to && edges.contains(&(to, from)));

    let mut report = vec![
        format!("lines of source: {lines} in {} files", tree.lines.len()),
        format!("feature cfg lines: {} in {} files", gates.iter().sum::<usize>(), gates.len()),
        format!("files that import through lib.rs: {}", through_lib(tree).len()),
        format!(
            "circles: {}, of {} files; pairs that import each other: {}",
            circles.len(),
            files.len(),
            pairs.count()
        ),
    ];
    let mut types = Vec::from_iter(methods(tree));
    for (column, kind) in ["public", "private"].into_iter().enumerate() {
        report.push(format!("largest types by {kind} methods:"));
        types.sort_by_key(|(name, counts)| (Reverse(counts[column]), name.clone()));
        for (name, [public, private]) in types.iter().take(5) {
            report.push(format!("    {name}: {public} public, {private} private"));
        }
    }
    report.join("\n") + "\n"
}

/// The public and the private methods of each type, without those of traits or from macros. Only
/// a type that `lib.rs` exports has public ones.
fn methods(tree: &Tree) -> BTreeMap<String, [usize; 2]> {
    let exported: BTreeSet<_> =
        tree.modules[ROOT].aliases.values().map(|path| resolve(tree, ROOT, path)).collect();
    let mut types = BTreeMap::<_, [usize; 2]>::new();
    for (id, module) in tree.modules.iter().enumerate() {
        for (owner, is_pub) in &module.methods {
            let owner = resolve(tree, id, owner);
            if let Target::Item(home, name) = &owner {
                let counts = types.entry(format!("{name} ({})", tree.modules[*home].file));
                counts.or_default()[usize::from(!(*is_pub && exported.contains(&owner)))] += 1;
            }
        }
    }
    types
}
