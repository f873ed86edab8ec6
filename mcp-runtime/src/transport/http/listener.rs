//! Serves the endpoint on a socket of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_io_timeout::TimeoutWriter;

use super::endpoint::Endpoint;
use crate::error::Error;
use crate::server::Server;
use crate::transport::platform::Signal;
use crate::transport::signals::Signals;

/// For the answers that are given when the drain period is already over.
const LEAST_READING_TIME: Duration = Duration::from_secs(2);

impl Server {
    /// Serves Streamable HTTP at `/mcp` on this address, such as `"127.0.0.1:8000"`, in the caller's
    /// runtime. It speaks HTTP/1.1 without TLS; put a proxy in front for the rest.
    ///
    /// It returns after SIGTERM or [`ServerHandle::shutdown`](crate::ServerHandle::shutdown), once
    /// the running requests have had their drain period. SIGTERM stays caught after that, unless the
    /// server is [`without_signals`](Self::without_signals).
    ///
    /// # Errors
    /// If the set-up is wrong, or the address cannot be bound.
    pub async fn serve_http(self, address: impl ToSocketAddrs) -> Result<(), Error> {
        let listener = TcpListener::bind(address).await;
        self.serve_http_on(
            listener.map_err(|error| Error::setup(format!("cannot listen: {error}")))?,
        )
        .await
    }

    /// Like [`serve_http`](Self::serve_http), on a socket that is bound already, as to port 0.
    ///
    /// # Errors
    /// If the set-up is wrong.
    pub async fn serve_http_on(self, listener: TcpListener) -> Result<(), Error> {
        let signals = Signals::of(&self);
        let endpoint = Endpoint::start(self, true)?;
        let terminated = signals.next(Signal::Terminate)?;
        let mut connections = JoinSet::new();
        tokio::select! {
            biased;
            () = accept_all(listener, &endpoint, &mut connections) => {}
            () = terminated => {}
            () = endpoint.running.state.shutdown.raised() => {}
        }
        let drained_by = Instant::now() + endpoint.running.config.limits.drain_period;
        endpoint.drain().await;
        // All has been answered, but a long answer may still be on its way to a slow client.
        let deadline = drained_by.max(Instant::now() + LEAST_READING_TIME);
        let _ =
            timeout_at(deadline, async { while connections.join_next().await.is_some() {} }).await;
        endpoint.running.run_shutdown_hooks().await;
        Ok(())
    }
}

async fn accept_all(
    listener: TcpListener,
    endpoint: &Arc<Endpoint>,
    connections: &mut JoinSet<()>,
) {
    // Enough for every request and every session's stream, so that refusals can still be sent.
    let most = endpoint
        .running
        .config
        .limits
        .in_flight
        .saturating_add(endpoint.settings.max_sessions)
        .saturating_add(1024);
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= most {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((socket, _)) => drop(connections.spawn(serve_connection(socket, endpoint.clone()))),
            Err(error) => {
                // Running out of descriptors passes once some connection ends.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(socket: TcpStream, endpoint: Arc<Endpoint>) {
    // Without this, each small event would wait for the last one's acknowledgement.
    let _ = socket.set_nodelay(true);
    // A client that does not read would hold its response in memory for ever.
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(endpoint.settings.body_timeout));
    let service = service_fn(|request| super::service::answer(endpoint.clone(), request));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(endpoint.settings.body_timeout)
            .max_buf_size(endpoint.settings.max_header_size.saturating_mul(2).max(128 << 10))
            .serve_connection(TokioIo::new(Box::pin(socket)), service)
    );
    let outcome = tokio::select! {
        biased;
        outcome = connection.as_mut() => outcome,
        () = endpoint.running.closing.raised() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    outcome.unwrap_or_else(|error| tracing::debug!("a connection ended: {error}"));
}
