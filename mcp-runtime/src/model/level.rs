use std::fmt;
use std::str::FromStr;

use crate::error::Error;

/// How severe a log message is. More severe levels compare greater.
///
/// These are the eight levels of syslog, which the protocol adopts whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Detail for whoever is debugging.
    Debug,
    /// What is being done.
    Info,
    /// A normal event that is worth attention.
    Notice,
    /// Something was skipped or looks wrong, and the work goes on.
    Warning,
    /// Something failed.
    Error,
    /// A component has failed.
    Critical,
    /// Someone must act now.
    Alert,
    /// The system is unusable.
    Emergency,
}

impl Level {
    pub(crate) const ALL: [Self; 8] = [
        Self::Debug,
        Self::Info,
        Self::Notice,
        Self::Warning,
        Self::Error,
        Self::Critical,
        Self::Alert,
        Self::Emergency,
    ];

    /// Its name on the wire.
    pub fn as_str(self) -> &'static str {
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
            [self as usize]
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|level| level.as_str().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let (name, known) = (crate::json::excerpt(name), Self::ALL.map(Self::as_str));
                Error::invalid_params(format!(
                    "{name:?} is none of the levels {}",
                    known.join(", ")
                ))
            },
        )
    }
}
