//! A client's transport to a server that it starts as a child process.

use std::sync::Arc;

use tokio::process::Command;

use super::child_process::{ChildOptions, ChildProcess};
use super::restart::Restarting;
use crate::client::transport::{Transport, TransportEvent};
use crate::client::{Client, ClientBuilder, ClientConfig};
use crate::error::{Error, ErrorKind};
use crate::model::Revision;
use crate::sync::Mutex;

impl ClientBuilder {
    /// Starts a server, from a `Command` of std or tokio, and connects to its stdin and stdout.
    ///
    /// A legacy server that dies of the first probe is started again. When the client ends, the
    /// child's input is closed; if it has not gone after 2 s its process group gets SIGTERM, and
    /// 2 s later SIGKILL.
    ///
    /// # Errors
    /// If it cannot be started, or exits. The message has its status and its last lines of stderr.
    pub async fn connect_stdio(mut self, command: impl Into<Command>) -> Result<Client, Error> {
        let command = Arc::new(Mutex::new(command.into()));
        loop {
            let process = ChildProcess::spawn(&mut command.lock(), ChildOptions::of(&self.config))?;
            let outcome = open(self.config.clone(), process, &command).await;
            let Err(error) = &outcome else { return outcome };
            let may_be_legacy = matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut);
            if !may_be_legacy || self.config.revision.replace(Revision::NEWEST_LEGACY).is_some() {
                return outcome;
            }
        }
    }
}

/// If the handshake fails, the child is gone when this returns.
async fn open(
    config: ClientConfig,
    process: ChildProcess,
    command: &Arc<Mutex<Command>>,
) -> Result<Client, Error> {
    let (pipe, options) = (process.pipe.clone(), ChildOptions::of(&config));
    let restarting = config.restarts.then(|| Restarting::new(pipe.clone(), command.clone()));
    let transport = restarting.clone().map_or(pipe as Arc<dyn Transport>, |restarting| restarting);
    let outcome = Client::open(config, transport.clone(), |events| match restarting.clone() {
        Some(restarting) => drop(tokio::spawn(restarting.keep_running(process, options, events))),
        None => {
            let sink = events.clone();
            tokio::spawn(
                process.supervise(events, move |error| sink.emit(TransportEvent::Closed(error))),
            );
        }
    })
    .await;
    match (&outcome, restarting) {
        (Err(_), _) => transport.close().await,
        (Ok(_), Some(restarting)) => restarting.has_worked.raise(),
        (Ok(_), None) => {}
    }
    outcome
}
