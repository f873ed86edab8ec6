//! Where the store is, and how to speak of it without showing its password.

use std::fmt;

use redis::{Client, ConnectionAddr};

use crate::error::Error;

/// Where the store is. It has no `Debug`, because it may hold a password.
#[derive(Clone)]
pub(crate) struct Address(pub(super) Client);

impl Address {
    /// Describes a failure. A store may quote the command that it refuses, `AUTH` included.
    pub(super) fn explain(&self, failure: impl fmt::Display) -> String {
        let (info, mut failure) = (self.0.get_connection_info(), failure.to_string());
        if let Some(password) = info.redis_settings().password().filter(|text| !text.is_empty()) {
            failure = failure.replace(password, "[redacted]");
        }
        format!("Redis at {}: {failure}", info.addr())
    }

    /// rustls panics if a program links two providers and has chosen neither. That must stop the
    /// start, and not the task that connects.
    #[allow(deprecated, reason = "this is the call that the `redis` crate makes")]
    pub(super) fn check_tls(&self) -> Result<(), Error> {
        let has_tls = matches!(self.0.get_connection_info().addr(), ConnectionAddr::TcpTls { .. });
        if has_tls && std::panic::catch_unwind(|| drop(rustls::ClientConfig::builder())).is_err() {
            return Err(Error::setup(
                "rediss:// needs a default for rustls; call `CryptoProvider::install_default` first",
            ));
        }
        Ok(())
    }
}
