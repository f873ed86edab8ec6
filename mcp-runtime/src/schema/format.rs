//! The values of `format` that schemars writes.

use std::fmt;

/// A model knows some of these names badly, and an example well.
const EXAMPLES: &[(&str, &str)] = &[
    ("date", "2026-01-31"),
    ("date-time", "2026-01-31T09:30:00Z"),
    ("duration", "PT1H30M"),
    ("email", "name@example.com"),
    ("ip", "192.0.2.1"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("partial-date-time", "2026-01-31T09:30:00"),
    ("partial-time", "09:30:00"),
    ("time", "09:30:00Z"),
    ("uri", "https://example.com/page"),
    ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
    ("zoned-date-time", "2026-01-31T09:30:00+01:00[Europe/Paris]"),
];

pub(super) fn example(format: &str) -> Option<&'static str> {
    EXAMPLES.iter().find(|(name, _)| *name == format).map(|(_, example)| *example)
}

/// What follows "a string" in a refusal.
pub(super) fn describe(format: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match example(format) {
        Some(example) => write!(f, " (format `{format}`, as in {example:?})"),
        None => write!(f, " (format `{format}`)"),
    }
}

/// Whether validators take what the Rust types of this format write. They refuse a duration with
/// a sign or a fraction, for one, and warn of the names that schemars has made up.
pub(super) fn suits_results(format: &str) -> bool {
    ["date", "date-time", "ipv4", "ipv6", "uuid"].contains(&format)
}

/// The values of an integer type of up to 64 bits.
pub(super) fn integer_range(format: &str) -> Option<(i64, u64)> {
    let pointer = usize::BITS.to_string();
    let (signed, bits) = match format.strip_prefix("uint") {
        Some(bits) => (false, bits),
        None => (true, format.strip_prefix("int")?),
    };
    let bits: u32 = if bits.is_empty() { &pointer } else { bits }.parse().ok()?;
    let unused = 64_u32.checked_sub(bits).filter(|unused| *unused < 64)?;
    Some(if signed {
        (i64::MIN >> unused, (i64::MAX >> unused).unsigned_abs())
    } else {
        (0, u64::MAX >> unused)
    })
}
