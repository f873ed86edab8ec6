//! The settings for the state that travels with a client between rounds of questions.

use std::time::Duration;

use super::Server;

impl Server {
    /// Sets the secret keys for `requestState`. The first seals, and any of them opens.
    ///
    /// The default is a key drawn at random for this process, so a call that is waiting for an
    /// answer can continue neither on another replica nor after a restart.
    pub fn state_keys(mut self, keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.config.limits.seal.keys = keys.into_iter().collect();
        if self.config.limits.seal.keys.is_empty() {
            self.problems.push("`state_keys` needs at least one key".into());
        }
        self
    }

    /// Sets how long a modern client has to answer one round of questions. The default is 15
    /// minutes.
    pub fn state_lifetime(mut self, period: Duration) -> Self {
        self.config.limits.seal.lifetime = period;
        self
    }
}
