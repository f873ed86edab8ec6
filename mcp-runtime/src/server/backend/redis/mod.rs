//! The backend of replicas that share a Redis or Valkey.
//!
//! A record is a hash of its text, its version and the end of its lease. A sorted set of the
//! records' ids, scored by expiry, counts them. Scripts make each operation atomic, and give it
//! the store's clock.

mod events;
mod link;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{Client, ConnectionAddr, Script, ScriptInvocation};
use tokio::task::AbortHandle;

use super::{Backend, Event, Keeping, Pending, Stored, Subscriber};
use crate::{Error, Server};
use link::Link;

/// Keeps one server's name from spelling another's keys.
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

fn script(body: &str) -> Script {
    let now = "local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)";
    Script::new(&format!("{now}\n{body}"))
}

static CREATE: LazyLock<Script> = LazyLock::new(|| {
    script(
        "local id, text, lifetime, lease, most = unpack(ARGV)
        redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
        if redis.call('ZCARD', KEYS[2]) >= tonumber(most) then return 0 end
        redis.call('HSET', KEYS[1], 'text', text, 'version', 0, 'lease', now + lease)
        redis.call('PEXPIRE', KEYS[1], lifetime)
        redis.call('ZADD', KEYS[2], now + lifetime, id)
        if redis.call('PTTL', KEYS[2]) < tonumber(lifetime) then
            redis.call('PEXPIRE', KEYS[2], lifetime)
        end
        return 1",
    )
});

static READ: LazyLock<Script> = LazyLock::new(|| {
    script(
        "local text, version, lease = unpack(redis.call('HMGET', KEYS[1], 'text', 'version', 'lease'))
        if not text then return nil end
        return {text, version, now < tonumber(lease) and 1 or 0}",
    )
});

static REPLACE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local version, text = unpack(ARGV)
        if redis.call('HGET', KEYS[1], 'version') ~= version then return 0 end
        redis.call('HSET', KEYS[1], 'text', text, 'version', version + 1)
        return 1",
    )
});

static RENEW: LazyLock<Script> = LazyLock::new(|| {
    script(
        "if redis.call('EXISTS', KEYS[1]) == 1 then
            redis.call('HSET', KEYS[1], 'lease', now + ARGV[1])
        end",
    )
});

/// Where the store is. It has no `Debug`, because it may hold a password.
#[derive(Clone)]
pub(crate) struct Address(Client);

impl Address {
    /// Describes a failure. A store may quote the command that it refuses, `AUTH` included.
    fn explain(&self, failure: impl fmt::Display) -> String {
        let (info, mut failure) = (self.0.get_connection_info(), failure.to_string());
        if let Some(password) = info.redis_settings().password().filter(|text| !text.is_empty()) {
            failure = failure.replace(password, "[redacted]");
        }
        format!("Redis at {}: {failure}", info.addr())
    }

    /// rustls panics if a program links two providers and has chosen neither. That must stop the
    /// start, and not the task that connects.
    #[allow(deprecated, reason = "this is the call that the `redis` crate makes")]
    fn check_tls(&self) -> Result<(), Error> {
        let has_tls = matches!(self.0.get_connection_info().addr(), ConnectionAddr::TcpTls { .. });
        if has_tls && std::panic::catch_unwind(|| drop(rustls::ClientConfig::builder())).is_err() {
            return Err(Error::setup(
                "rediss:// needs a default for rustls; call `CryptoProvider::install_default` first",
            ));
        }
        Ok(())
    }
}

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

pub(super) struct Redis {
    prefix: String,
    link: Arc<Link>,
    keeper: AbortHandle,
}

impl Redis {
    /// Connects in the background.
    pub fn open(address: &Address, server_name: &str) -> Result<Self, Error> {
        address.check_tls()?;
        let prefix = format!("mcp:{}", utf8_percent_encode(server_name, ESCAPED_IN_NAMES));
        // Unlike keys, channels are common to all the databases of a store.
        let database = address.0.get_connection_info().redis_settings().db();
        let link = Arc::new(Link::new(address.clone(), format!("{prefix}:events:{database}"))?);
        let keeper = tokio::spawn(link.clone().keep_connected()).abort_handle();
        Ok(Self { prefix, link, keeper })
    }

    fn on_record(&self, script: &'static Script, id: &str) -> ScriptInvocation<'static> {
        script.key(format!("{}:task:{id}", self.prefix))
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

/// Lua counts in floating point, which is exact up to far beyond this bound.
fn milliseconds(period: Duration) -> u64 {
    period.as_millis().min(1 << 42) as u64
}

impl Backend for Redis {
    fn create<'a>(&'a self, id: &'a str, text: &'a str, keeping: Keeping) -> Pending<'a, bool> {
        let mut call = self.on_record(&CREATE, id);
        call.key(format!("{}:tasks", self.prefix)).arg(id).arg(text);
        call.arg(milliseconds(keeping.lifetime)).arg(milliseconds(keeping.lease));
        call.arg(keeping.most_records);
        Box::pin(self.link.run(call))
    }

    fn read<'a>(&'a self, id: &'a str) -> Pending<'a, Option<Stored>> {
        Box::pin(async move {
            let found: Option<_> = self.link.run(self.on_record(&READ, id)).await?;
            Ok(found.map(|(text, version, is_leased)| Stored { text, version, is_leased }))
        })
    }

    fn replace<'a>(&'a self, id: &'a str, version: u64, text: &'a str) -> Pending<'a, bool> {
        let mut call = self.on_record(&REPLACE, id);
        call.arg(version).arg(text);
        Box::pin(self.link.run(call))
    }

    fn renew<'a>(&'a self, id: &'a str, lease: Duration) -> Pending<'a, ()> {
        let mut call = self.on_record(&RENEW, id);
        call.arg(milliseconds(lease));
        Box::pin(self.link.run(call))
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
