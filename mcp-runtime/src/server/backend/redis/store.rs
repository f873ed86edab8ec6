//! The backend itself, and the thread on which it keeps its connections and leases.
//!
//! Handlers can hold every worker of the server's runtime for longer than a lease. The process is
//! alive all the same, so renewals must not wait for that runtime.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, RedisError, Script, ScriptInvocation};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::address::Address;
use super::link::{Link, RETRY_INTERVAL};
use super::names::Names;
use super::scripts::{CREATE, READ, RENEW, REPLACE};
use crate::error::Error;
use crate::server::backend::contract::{
    Admission, Backend, Event, Keeping, LeaseGuard, Pending, Stored, Subscriber, Unavailable,
};

pub(in crate::server::backend) struct Redis {
    link: Arc<Link>,
    runtime: Handle,
    /// Dropping this ends the thread.
    _open: oneshot::Sender<()>,
}

/// Stops renewing a lease when it is dropped.
struct Renewals(AbortHandle);

impl Drop for Renewals {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Redis {
    /// Connects in the background.
    pub fn open(address: &Address, server_name: &str) -> Result<Self, Error> {
        address.check_tls()?;
        let database = address.0.get_connection_info().redis_settings().db();
        let link = Arc::new(Link::new(address.clone(), Names::new(server_name, database))?);
        let (open, closed) = oneshot::channel();
        let (started, start) = std::sync::mpsc::sync_channel(1);
        let kept = link.clone();
        // The thread builds its runtime, because dropping one inside the caller's would panic.
        let work = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(async {
                    tokio::select! {
                        biased;
                        _ = closed => {}
                        () = kept.keep_connected() => {}
                    }
                });
            }
            Err(error) => drop(started.send(Err(error))),
        };
        std::thread::Builder::new().name("mcp-redis".into()).spawn(work).map_err(Error::setup)?;
        let runtime = start.recv().map_err(Error::setup)?.map_err(Error::setup)?;
        Ok(Self { link, runtime, _open: open })
    }

    fn on_record(&self, script: &'static Script, id: &str) -> ScriptInvocation<'static> {
        let mut call = script.key(self.link.names.record(id));
        call.key(&self.link.names.index);
        call
    }

    async fn run<T: FromRedisValue>(&self, call: ScriptInvocation<'_>) -> Result<T, Unavailable> {
        self.link.run(&call).await.map_err(|error| self.link.unavailable(&error))
    }
}

/// Redis 6 wraps the refusal in a script's error, so the code alone does not tell.
fn is_out_of_memory(error: &RedisError) -> bool {
    error.code() == Some("OOM") || error.to_string().contains("OOM command not allowed")
}

/// Lua counts in floating point, which is exact up to far beyond this bound.
fn milliseconds(period: Duration) -> u64 {
    period.as_millis().min(1 << 42) as u64
}

impl Backend for Redis {
    fn create<'a>(
        &'a self,
        id: &'a str,
        text: &'a str,
        keeping: Keeping,
    ) -> Pending<'a, Admission> {
        let mut call = self.on_record(&CREATE, id);
        call.arg(id).arg(text);
        call.arg(milliseconds(keeping.lifetime)).arg(milliseconds(keeping.lease));
        call.arg(keeping.most_records);
        Box::pin(async move {
            match self.link.run(&call).await {
                Ok(true) => Ok(Admission::Accepted),
                Ok(false) => Ok(Admission::TooManyRecords),
                Err(error) if is_out_of_memory(&error) => {
                    tracing::warn!("a task was refused: {}", self.link.explain(&error));
                    Ok(Admission::OutOfMemory)
                }
                Err(error) => Err(self.link.unavailable(&error)),
            }
        })
    }

    fn read<'a>(&'a self, id: &'a str) -> Pending<'a, Option<Stored>> {
        Box::pin(async move {
            let found: Option<_> = self.run(self.on_record(&READ, id)).await?;
            Ok(found.map(|(text, version, is_leased)| Stored { text, version, is_leased }))
        })
    }

    fn replace<'a>(&'a self, id: &'a str, version: u64, text: &'a str) -> Pending<'a, bool> {
        let mut call = self.on_record(&REPLACE, id);
        call.arg(version).arg(text);
        Box::pin(self.run(call))
    }

    fn hold(&self, id: &str, lease: Duration) -> LeaseGuard {
        let (mut call, link) = (self.on_record(&RENEW, id), self.link.clone());
        call.arg(milliseconds(lease));
        // One renewal may fail without the lease ending.
        let interval = lease / 3;
        // The first is at once, since the caller may have been held up since it made the record.
        let renewals = self.runtime.spawn(async move {
            let mut is_failing = false;
            loop {
                let outcome = link.run::<()>(&call).await;
                if let Err(error) = &outcome
                    && !is_failing
                {
                    tracing::warn!("a lease was not renewed: {}", link.unavailable(error).0);
                }
                is_failing = outcome.is_err();
                sleep(if is_failing { interval.min(RETRY_INTERVAL) } else { interval }).await;
            }
        });
        Box::new(Renewals(renewals.abort_handle()))
    }

    fn publish(&self, event: Event) {
        self.link.events.publish(&event);
    }

    fn subscribe(&self, subscriber: Subscriber) {
        self.link.events.subscribe(subscriber);
    }

    fn is_shared(&self) -> bool {
        true
    }
}
