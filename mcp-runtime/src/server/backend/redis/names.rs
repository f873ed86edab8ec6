//! The keys and the channel of one server.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Keeps one server's name from spelling another's keys.
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Names {
    /// Every key and the channel begin with this and a colon.
    pub prefix: String,
    /// The sorted set of ids.
    pub index: String,
    pub channel: String,
}

impl Names {
    pub fn new(server_name: &str, database: i64) -> Self {
        let prefix = format!("mcp:{}", utf8_percent_encode(server_name, ESCAPED_IN_NAMES));
        // Unlike keys, channels are common to all the databases of a store.
        let channel = format!("{prefix}:events:{database}");
        Self { index: format!("{prefix}:tasks"), channel, prefix }
    }

    pub fn record(&self, id: &str) -> String {
        format!("{}:task:{id}", self.prefix)
    }
}
