//! The setting that chooses this backend.

use redis::Client;

use super::address::Address;
use crate::server::Server;

impl Server {
    /// Shares tasks and change notifications, through Redis or Valkey, with every server of the
    /// same name that is given the same store.
    ///
    /// The URL is `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS. A
    /// malformed one stops the start. A store that is down does not: ordinary calls are served,
    /// and the server keeps trying to connect.
    pub fn redis(mut self, url: impl AsRef<str>) -> Self {
        match Client::open(url.as_ref()) {
            Ok(client) => self.config.modules.edit(|address| *address = Some(Address(client))),
            // Neither the URL nor the parser's words are repeated, since they may hold a password.
            Err(_) => self.problems.push(
                "`redis` takes a URL of the form redis://[[user]:password@]host[:port][/database], or rediss:// for TLS"
                    .into(),
            ),
        }
        self
    }
}
