//! How an optional module takes part in serving. Dispatch knows none of them by name.

use serde_json::Value;

use super::plan::{Invocation, Plan};
use super::registry::Registry;
use crate::call::{BoxFuture, Context};
use crate::error::Error;
use crate::json::Object;
use crate::jsonrpc::Params;
use crate::wire::RequestMeta;

pub(super) trait Extension: Send + Sync {
    /// Adds to the extensions that `server/discover` declares.
    fn declare(&self, _: &Registry, _extensions: &mut Object) {}

    /// Serves a method that the core does not. `None` leaves it to the next extension.
    fn plan(
        &self,
        _method: &str,
        _: &mut Params<'_>,
        _: &RequestMeta,
    ) -> Option<Result<Plan, Error>> {
        None
    }

    /// Attaches what it offers a handler to the context, or refuses the call.
    fn prepare(
        &self,
        _: &mut Invocation,
        _: &mut Params<'_>,
        _: &mut Context,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Serves its part of the filter of `subscriptions/listen`, if there is one.
    fn listen(&self, _filter: &Value, _: &RequestMeta) -> Result<Option<Box<dyn Feed>>, Error> {
        Ok(None)
    }

    /// The first step of a shutdown.
    fn close(&self) {}

    /// The last step of a shutdown, after every request has ended.
    fn flush(&self) -> BoxFuture<()> {
        Box::pin(async {})
    }
}

/// Further notifications on a listen stream.
pub(super) trait Feed: Send {
    /// Adds what it will send to the acknowledgement. Returns that, and the work of sending.
    fn open(
        self: Box<Self>,
        ctx: Context,
        acknowledged: Object,
    ) -> BoxFuture<Result<(Object, BoxFuture<()>), Error>>;
}
