//! The two connections to the store, and getting them back after an outage.
//!
//! The `redis` crate's connection manager does not tell when a subscription had a gap, which is
//! what listeners must learn. A subscribed connection has a small output buffer in the store, so
//! records travel on another.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::{MultiplexedConnection, PubSubSink, PubSubStream};
use redis::{
    AsyncConnectionConfig, ErrorKind, FromRedisValue, RedisError, RedisResult, ScriptInvocation,
    ServerErrorKind,
};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::subscriber::NoSubscriber;

use super::address::Address;
use super::events::Events;
use super::names::Names;
use super::rights;
use crate::error::Error;
use crate::server::backend::contract::{Event, Unavailable};

/// For connecting, and for each operation with its wait for a connection.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Only a ping shows that a quiet connection has been cut without a word.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Well within the time limit, so that an operation rides out a quick restart of the store.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Link {
    pub events: Events,
    address: Address,
    pub names: Names,
    /// The connection for commands, or why there is none.
    commands: watch::Sender<Result<MultiplexedConnection, String>>,
    /// An operation has found the connection to be of no more use.
    spoiled: Notify,
}

async fn in_time<T>(operation: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(TIME_LIMIT, operation).await.unwrap_or_else(|_| {
        let message = format!("no answer within {TIME_LIMIT:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

fn ended(why: &str) -> RedisError {
    io::Error::new(io::ErrorKind::ConnectionAborted, why).into()
}

impl Link {
    pub fn new(address: Address, names: Names) -> Result<Self, Error> {
        let commands = watch::Sender::new(Err(address.explain("not connected yet")));
        Ok(Self { events: Events::new()?, address, names, commands, spoiled: Notify::new() })
    }

    /// Runs a script at most once: after a failure, nobody knows whether it has taken effect.
    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        let outcome = in_time(async {
            let mut states = self.commands.subscribe();
            let connected = states.wait_for(Result::is_ok).await.ok();
            let connection = connected.and_then(|state| state.clone().ok());
            script.invoke_async(&mut connection.ok_or_else(|| ended("closed"))?).await
        });
        let outcome = outcome.await;
        // After a failover the old primary still answers pings, and the name leads elsewhere.
        if let Err(error) = &outcome
            && (error.is_connection_dropped()
                || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly))
        {
            self.spoiled.notify_waiters();
        }
        outcome
    }

    pub fn explain(&self, error: &RedisError) -> String {
        self.address.explain(rights::describe(error, &self.names))
    }

    /// Why there is no connection says more than that an operation waited for one in vain.
    pub fn unavailable(&self, error: &RedisError) -> Unavailable {
        let outage = self.commands.borrow().as_ref().err().cloned();
        Unavailable(outage.unwrap_or_else(|| self.explain(error)))
    }

    pub async fn keep_connected(&self) {
        // Each new cause is logged, since a store that comes back may then refuse the user.
        let mut logged = None;
        loop {
            let failure = match in_time(self.connect()).await {
                Ok((commands, subscription, messages)) => {
                    if logged.take().is_some() {
                        tracing::info!("{}", self.address.explain("connected"));
                    }
                    drop(self.commands.send_replace(Ok(commands.clone())));
                    self.events.deliver(&Event::Missed);
                    let Err(failure) = tokio::select! {
                        biased;
                        ended = self.until_spoiled() => ended,
                        ended = keep_pinging(commands.clone(), subscription) => ended,
                        ended = self.send(commands) => ended,
                        ended = self.receive(messages) => ended,
                    };
                    failure
                }
                Err(failure) => failure,
            };
            let (is_denial, failure) = (rights::is_denial(&failure), self.explain(&failure));
            if logged.replace(failure.clone()).as_ref() != Some(&failure) {
                tracing::warn!(
                    "{failure}; until it is back, tasks are unavailable and changes reach no other replica"
                );
                // Unlike an outage, this never passes by itself, so it must show even without a log.
                if is_denial && tracing::dispatcher::get_default(|log| log.is::<NoSubscriber>()) {
                    let _ = writeln!(io::stderr(), "{failure}");
                }
            }
            drop(self.commands.send_replace(Err(failure)));
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn connect(&self) -> RedisResult<(MultiplexedConnection, PubSubSink, PubSubStream)> {
        let Address(client) = &self.address;
        // The crate's own limits are shorter than ours.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut commands = client.get_multiplexed_async_connection_with_config(&config).await?;
        // A store that is still loading its data takes connections, and refuses this.
        redis::cmd("PING").exec_async(&mut commands).await?;
        rights::check(&mut commands, &self.names).await?;
        let (mut subscription, messages) = client.get_async_pubsub().await?.split();
        subscription.subscribe(&self.names.channel).await?;
        Ok((commands, subscription, messages))
    }

    async fn receive(&self, mut messages: PubSubStream) -> RedisResult<Infallible> {
        while let Some(message) = messages.next().await {
            self.events.receive(message.get_payload_bytes());
            // A flood of events must leave time for the renewals on this thread.
            tokio::task::consume_budget().await;
        }
        Err(ended("the connection was closed"))
    }

    async fn send(&self, mut commands: MultiplexedConnection) -> RedisResult<Infallible> {
        loop {
            let batch = self.events.next_batch().await;
            let mut pipeline = redis::pipe();
            for payload in &batch.payloads {
                pipeline.publish(&self.names.channel, payload);
            }
            in_time(pipeline.exec_async(&mut commands)).await?;
            batch.confirm();
        }
    }

    async fn until_spoiled(&self) -> RedisResult<Infallible> {
        self.spoiled.notified().await;
        Err(ended("the connection was closed, or takes no more writes"))
    }
}

async fn keep_pinging(
    mut commands: MultiplexedConnection,
    mut subscription: PubSubSink,
) -> RedisResult<Infallible> {
    loop {
        sleep(PING_INTERVAL).await;
        in_time(redis::cmd("PING").exec_async(&mut commands)).await?;
        in_time(subscription.ping::<()>()).await?;
    }
}
