//! Lets handlers ask their client, and the settings for the state that travels with it meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::builder::Server;
use super::config::Config;
use super::extension::Extension;
use super::plan::Invocation;
use super::state::SharedState;
use crate::call::Context;
use crate::call::input_requests::{Dialogue, Seal};
use crate::error::Error;
use crate::jsonrpc::Params;
use crate::wire::input_request::{Retry, asks_in_rounds};

struct InputRequests(Arc<Seal>);

pub(super) fn start(config: &Config, _: &Arc<SharedState>) -> Result<Box<dyn Extension>, Error> {
    Ok(Box::new(InputRequests(Arc::new(config.modules.get()))))
}

impl Extension for InputRequests {
    fn prepare(
        &self,
        call: &mut Invocation,
        params: &mut Params<'_>,
        ctx: &mut Context,
    ) -> Result<(), Error> {
        let subject = (call.definition.kind, call.uri.as_str(), &call.arguments);
        let mut retry = Retry::take(params);
        let passes_rounds =
            call.definition.forwarding.as_ref().is_some_and(|own| own.passes_rounds);
        if passes_rounds && asks_in_rounds(ctx.revision()) {
            ctx.attach(Arc::new(std::mem::take(&mut retry)));
        }
        Dialogue::open(ctx, &self.0, subject, retry)
    }
}

impl Server {
    /// Sets the secret keys for `requestState`. The first seals, and any of them opens.
    ///
    /// The default is a key drawn at random for this process, so a call that is waiting for an
    /// answer can continue neither on another replica nor after a restart.
    pub fn state_keys(mut self, keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        let keys: Vec<_> = keys.into_iter().collect();
        if keys.is_empty() {
            self.problems.push("`state_keys` needs at least one key".into());
        }
        self.config.modules.edit(|seal: &mut Seal| seal.keys = keys);
        self
    }

    /// Sets how long a modern client has to answer one round of questions. The default is 15
    /// minutes.
    pub fn state_lifetime(mut self, period: Duration) -> Self {
        self.config.modules.edit(|seal: &mut Seal| seal.lifetime = period);
        self
    }
}
