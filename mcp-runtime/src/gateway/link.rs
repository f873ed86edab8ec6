//! Whether an upstream can be reached now, and by which client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use crate::call::until;
use crate::client::Client;
use crate::error::Error;
use crate::sync::Mutex;

pub(super) struct Link {
    /// How messages name it.
    pub label: String,
    /// Its definitions share this.
    pub is_listed: Arc<AtomicBool>,
    /// How long a call waits while it is starting.
    pub patience: Duration,
    pub is_listed_while_down: bool,
    state: Mutex<State>,
    state_changed: Notify,
}

#[derive(Clone)]
pub(super) enum State {
    Starting,
    Up(Client),
    Down(Error),
}

impl Link {
    pub fn new(label: String, patience: Duration, is_listed_while_down: bool) -> Self {
        let (is_listed, state_changed) = Default::default();
        Self {
            label,
            is_listed,
            patience,
            is_listed_while_down,
            state: Mutex::new(State::Starting),
            state_changed,
        }
    }

    /// Returns whether its definitions have appeared or vanished.
    pub fn set(&self, state: State) -> bool {
        let is_listed = matches!(state, State::Up(_)) || self.is_listed_while_down;
        let _replaced = std::mem::replace(&mut *self.state.lock(), state);
        self.state_changed.notify_waiters();
        self.is_listed.swap(is_listed, Relaxed) != is_listed
    }

    pub async fn settled(&self) {
        until(&self.state_changed, || !matches!(*self.state.lock(), State::Starting)).await;
    }

    pub async fn client(&self) -> Result<Client, Error> {
        let _ = tokio::time::timeout(self.patience, self.settled()).await;
        match self.state.lock().clone() {
            State::Up(client) => Ok(client),
            State::Starting => {
                Err(Error::connection(format!("{} is still starting; try again soon", self.label)))
            }
            State::Down(error) => {
                Err(Error::connection(format!("{} is down: {error}", self.label)))
            }
        }
    }

    /// The upstream's own error stays what it is. Any other names the upstream.
    pub fn failure(&self, error: Error) -> Error {
        match error.code() {
            Some(_) => error.passed_on(),
            None => Error::local(error.kind(), format!("{} has failed: {error}", self.label)),
        }
    }
}
