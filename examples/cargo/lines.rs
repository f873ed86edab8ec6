//! What a line of Cargo's output means.

/// The numbers of `Building [===>    ] 3/10: serde`.
pub fn bar(line: &str) -> Option<(f64, f64)> {
    let (_, counts) = line.trim_start().strip_prefix("Building [")?.split_once("] ")?;
    let (done, total) = counts.split([':', ' ']).next()?.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

/// As in `src/lib.rs:1:4: warning: ..`. Cargo's own summaries name no place.
pub fn is_warning(line: &str) -> bool {
    line.split_once(": ").is_some_and(|(place, rest)| {
        place.ends_with(|last: char| last.is_ascii_digit()) && rest.starts_with("warning")
    })
}

/// A line of the list of tests.
pub fn is_test(line: &str) -> bool {
    line.ends_with(": test")
}

/// The last word of `test sums ... ok`.
pub fn verdict(line: &str) -> Option<&str> {
    line.strip_prefix("test ")?.split_once(" ... ")?.1.split(',').next()
}
