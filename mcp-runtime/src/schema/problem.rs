//! What a check found, in words that let a model mend its call in one retry.

use std::fmt::{self, Write};

use serde_json::Value;

use crate::json;

/// More than this would bury the first ones, and a peer could make the list huge.
const MOST_LISTED: usize = 50;

/// Where a value stands. Each step lives on the stack of the check that took it.
#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub fn depth(&self) -> usize {
        match self {
            Self::Root => 0,
            Self::Key(parent, _) | Self::Index(parent, _) => parent.depth() + 1,
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("arguments"),
            Self::Key(Self::Root, key) => f.write_str(&json::excerpt(key)),
            Self::Key(parent, key) => write!(f, "{parent}.{}", json::excerpt(key)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    pub problems: Vec<String>,
    /// All problems, listed or not.
    pub count: usize,
    /// Unknown keys that were let through.
    pub ignored: Vec<String>,
    /// Whether the check changed the value.
    pub(super) repaired: bool,
}

impl Findings {
    pub fn add(&mut self, path: impl fmt::Display, problem: impl fmt::Display) {
        self.count += 1;
        if self.problems.len() < MOST_LISTED {
            self.problems.push(format!("{path}: {problem}"));
        }
    }

    pub(super) fn expected(&mut self, path: &Path<'_>, expected: impl fmt::Display, came: &Value) {
        self.add(path, format_args!("expected {expected}, got {}", Preview(came)));
    }

    pub(super) fn ignore(&mut self, path: &Path<'_>) {
        if self.ignored.len() < MOST_LISTED {
            self.ignored.push(path.to_string());
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.repaired |= other.repaired;
        self.problems.extend(other.problems.into_iter().take(MOST_LISTED - self.problems.len()));
        self.ignored.extend(other.ignored.into_iter().take(MOST_LISTED - self.ignored.len()));
    }
}

pub(crate) fn list_problems(heading: impl fmt::Display, findings: &Findings) -> String {
    let mut text = format!("{heading}:\n- {}", findings.problems.join("\n- "));
    if findings.count > findings.problems.len() {
        text += &format!("\n- and {} more", findings.count - findings.problems.len());
    }
    text
}

/// The start of a value, written without serializing all of it.
pub(super) struct Preview<'a>(pub &'a Value);

impl fmt::Display for Preview<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Start(String);
        impl Write for Start {
            fn write_str(&mut self, piece: &str) -> fmt::Result {
                const LONGEST: usize = 80;
                let end = piece.floor_char_boundary(LONGEST.saturating_sub(self.0.len()));
                self.0.push_str(&piece[..end]);
                if end < piece.len() { Err(fmt::Error) } else { Ok(()) }
            }
        }
        let mut start = Start(String::new());
        let cut = write!(start, "{}", self.0).is_err();
        write!(f, "{}{}", start.0, if cut { "…" } else { "" })
    }
}

/// The name among `known` that `given` looks like a slip for.
pub(super) fn resembles<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 128;
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let given = plain(Some(given).filter(|given| given.len() <= LONGEST)?);
    let close = known.filter_map(|name| {
        let plain = plain(name);
        let allowed = match given.len().max(plain.len()) {
            0..3 => 0,
            3..8 => 1,
            _ => 2,
        };
        let distance = strsim::osa_distance(&given, &plain);
        (distance <= allowed).then_some((distance, name))
    });
    close.min().map(|(_, name)| name)
}
