//! A context without a server.

use std::sync::Arc;

use tokio::runtime::Handle;
use tracing_subscriber::filter::Targets;

use super::context::Context;
use super::drops::DropLog;
use super::exchange::Exchange;
use super::host::{Host, Limits};
use super::in_flight::{BlockingCalls, InFlight};
use super::mask::Secrets;
use super::session::Session;
use super::state::States;
use crate::jsonrpc::RequestId;
use crate::model::{Implementation, Revision};
use crate::wire::{Handshake, Identity, LogFilter, RequestMeta};

struct NoServer {
    limits: Limits,
    identity: Identity,
    drops: DropLog,
    secrets: Secrets,
    states: States,
    in_flight: InFlight,
}

impl Host for NoServer {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn drops(&self) -> &DropLog {
        &self.drops
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn states(&self) -> &States {
        &self.states
    }

    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    fn runtime(&self) -> Option<&Handle> {
        None
    }

    fn forwarded(&self) -> Option<&Targets> {
        None
    }
}

impl Context {
    /// A context without a client, for calling a handler directly in a test. Its logs go to
    /// `tracing` alone, and it is never cancelled.
    pub fn detached() -> Self {
        let identity = Identity::new(Implementation::new("detached".into(), "0".into()));
        let (limits, drops, secrets, states) = Default::default();
        let in_flight = InFlight::new(BlockingCalls::default());
        let host = Arc::new(NoServer { limits, identity, drops, secrets, states, in_flight });
        let meta = Handshake::anonymous(Revision::NEWEST).into();
        let meta = RequestMeta { logs: LogFilter::Nothing, ..meta };
        let (id, session) = (RequestId::number(0), Session::new(host, false));
        Self::new(Arc::new(Exchange::new(id, meta, session, "detached".into(), None)))
    }
}
