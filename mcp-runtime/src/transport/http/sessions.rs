//! The sessions of legacy clients.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::time::Instant;

use super::refusal::Refusal;
use crate::call::Outbox;
use crate::server::{Connection, Execution, FOR_EVER};
use crate::sync::Mutex;
use crate::wire::headers::SESSION;

pub(super) struct Sessions {
    table: Mutex<Table>,
    most: usize,
    idle_timeout: Duration,
}

struct Table {
    by_id: HashMap<HeaderValue, Arc<Entry>>,
    swept: Instant,
}

struct Entry {
    connection: Connection,
    owner: String,
    /// The response to its last GET.
    stream: Mutex<Weak<Outbox>>,
    usage: Mutex<Usage>,
}

struct Usage {
    /// The client's HTTP requests that are being answered, streams included.
    responses: usize,
    /// The calls that are running, which a closed response does not stop.
    calls: usize,
    /// When the last of either ended.
    since: Instant,
    /// The client has vanished while a call waited for its answer.
    is_deserted: bool,
}

/// Counts an HTTP request of a connection. A session does not expire while one of these lives.
pub(super) struct Lease(Arc<Entry>);

/// Counts a running call of a session.
struct CallGuard(Arc<Entry>);

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        (usage.calls, usage.since) = (usage.calls - 1, Instant::now());
    }
}

impl Entry {
    /// Waits until a call needs an answer from a client that has not been seen for so long, and
    /// then tells every such call that none will come.
    async fn give_up_if_deserted(&self, patience: Duration) {
        let mut due = Instant::now() + patience;
        loop {
            tokio::time::sleep_until(due).await;
            let mut usage = self.usage.lock();
            let is_absent = usage.responses == 0;
            due = if is_absent { usage.since } else { Instant::now() } + patience;
            if is_absent && due <= Instant::now() {
                if self.connection.session.awaits_response() {
                    usage.is_deserted = true;
                    return self.connection.session.close_input();
                }
                due = Instant::now() + patience;
            }
        }
    }
}

impl Lease {
    pub fn new(connection: Connection, owner: &str) -> Self {
        Self(Arc::new(Entry {
            connection,
            owner: owner.into(),
            stream: Mutex::default(),
            usage: Mutex::new(Usage {
                responses: 1,
                calls: 0,
                since: Instant::now(),
                is_deserted: false,
            }),
        }))
    }

    fn of(entry: &Arc<Entry>) -> Self {
        entry.usage.lock().responses += 1;
        Self(entry.clone())
    }

    pub fn stream_to(&self, outbox: &Arc<Outbox>) {
        // Held throughout, so that of two simultaneous GETs the same one wins in both places.
        let mut stream = self.0.stream.lock();
        *stream = Arc::downgrade(outbox);
        self.0.connection.announce_on(outbox.clone());
    }

    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        (usage.responses, usage.since) = (usage.responses - 1, Instant::now());
    }
}

impl Sessions {
    pub fn new(most: usize, idle_timeout: Duration) -> Self {
        Self {
            table: Mutex::new(Table { by_id: HashMap::new(), swept: Instant::now() }),
            most,
            idle_timeout,
        }
    }

    fn has_expired(&self, entry: &Entry) -> bool {
        let Usage { responses, calls, since, is_deserted } = *entry.usage.lock();
        is_deserted || responses + calls == 0 && since.elapsed() >= self.idle_timeout
    }

    /// Keeps a session from expiring under a call whose response was closed, unless the call only
    /// waits for a client that has vanished.
    pub fn run_in(&self, lease: &Lease, mut execution: Execution) -> Execution {
        lease.0.usage.lock().calls += 1;
        let call = CallGuard(lease.0.clone());
        let patience = self.idle_timeout.clamp(Duration::from_millis(10), FOR_EVER);
        Box::pin(async move {
            tokio::select! {
                biased;
                () = &mut execution => {}
                () = call.0.give_up_if_deserted(patience) => execution.await,
            }
            drop(call);
        })
    }

    /// Keeps a connection whose handshake has succeeded, and returns its id.
    pub fn insert(&self, lease: &Lease) -> Result<HeaderValue, Refusal> {
        let mut table = self.table.lock();
        // Only handshakes make the table grow, so they are the time to sweep it.
        if table.by_id.len() >= self.most || table.swept.elapsed() >= Duration::from_secs(1) {
            table.by_id.retain(|_, entry| !self.has_expired(entry));
            table.swept = Instant::now();
        }
        if table.by_id.len() >= self.most {
            let message = format!("the server has {} sessions, its `max_sessions`", self.most);
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message);
            return Err(refusal.with_header(header::RETRY_AFTER, HeaderValue::from_static("5")));
        }
        let mut random = [0; 24];
        getrandom::fill(&mut random)
            .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let id =
            HeaderValue::try_from(BASE64_URL_SAFE_NO_PAD.encode(random)).expect("base64 is ASCII");
        table.by_id.insert(id.clone(), lease.0.clone());
        Ok(id)
    }

    /// To anyone but its owner, a session looks like one that has ended.
    pub fn find(&self, headers: &HeaderMap, principal: &str) -> Result<Lease, Refusal> {
        let id = headers.get(SESSION).ok_or_else(|| {
            let message = "send `initialize` and repeat the `Mcp-Session-Id` of its response, or name a modern revision in `_meta`";
            Refusal::new(StatusCode::BAD_REQUEST, message)
        })?;
        let table = self.table.lock();
        let entry = table
            .by_id
            .get(id)
            .filter(|entry| entry.owner == principal && !self.has_expired(entry));
        entry.map(Lease::of).ok_or_else(|| {
            Refusal::new(
                StatusCode::NOT_FOUND,
                "this session has ended; send `initialize` for a new one",
            )
        })
    }

    pub fn end(&self, headers: &HeaderMap, principal: &str) -> Result<(), Refusal> {
        let lease = self.find(headers, principal)?;
        self.table.lock().by_id.remove(&headers[SESSION]);
        lease.connection().end();
        Ok(())
    }

    /// Ends the GET streams, and leaves the running requests alone.
    pub fn close_streams(&self) {
        let table = self.table.lock();
        let streams = table.by_id.values().filter_map(|entry| entry.stream.lock().upgrade());
        for stream in streams {
            stream.close();
        }
    }

    pub fn end_all(&self) {
        let all = std::mem::take(&mut self.table.lock().by_id);
        for entry in all.values() {
            entry.connection.end();
        }
    }
}
