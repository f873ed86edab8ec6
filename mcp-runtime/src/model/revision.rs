use std::fmt;
use std::str::FromStr;

use crate::error::Error;

/// A revision of the protocol. Later ones compare greater.
///
/// The four that open with `initialize` are called *legacy*, and 2026-07-28 *modern*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// 2024-11-05
    V2024_11_05,
    /// 2025-03-26
    V2025_03_26,
    /// 2025-06-18
    V2025_06_18,
    /// 2025-11-25
    V2025_11_25,
    /// 2026-07-28
    V2026_07_28,
}

impl Revision {
    /// Every revision that this crate speaks, oldest first.
    pub const ALL: &'static [Self] = &[
        Self::V2024_11_05,
        Self::V2025_03_26,
        Self::V2025_06_18,
        Self::V2025_11_25,
        Self::V2026_07_28,
    ];

    /// The date that names it on the wire.
    pub fn as_str(self) -> &'static str {
        ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"][self as usize]
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Revision {
    type Err = Error;

    fn from_str(date: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().rfind(|revision| revision.as_str() == date).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|revision| revision.as_str()).collect();
            let date = crate::json::excerpt(date);
            Error::invalid_params(format!("{date:?} is none of the revisions {}", known.join(", ")))
        })
    }
}
