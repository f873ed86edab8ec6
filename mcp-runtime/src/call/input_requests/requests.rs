//! Questions as requests to a legacy client, on the path of the request that asks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::call::{Exchange, Urgency};
use crate::error::Error;
use crate::sync::Mutex;
use crate::wire::input_request::InputRequest;
use crate::wire::notifications;
use crate::{json, jsonrpc};

/// The ids of the questions that the client still has to answer.
#[derive(Default)]
pub(super) struct Requests(Mutex<BTreeSet<u64>>);

/// Withdraws a question that nobody waits for, so that the client can close its dialog.
struct Sent<'a> {
    requests: &'a Requests,
    exchange: &'a Exchange,
    id: Option<u64>,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        let mut open = self.requests.0.lock();
        if let Some(id) = self.id.filter(|id| open.remove(id)) {
            withdraw(self.exchange, id);
        }
    }
}

impl Requests {
    pub async fn ask(&self, exchange: &Exchange, question: &InputRequest) -> Result<Value, Error> {
        let mut sent = Sent { requests: self, exchange, id: None };
        let send = |id| {
            let request = question.as_request(id);
            let mut open = self.0.lock();
            exchange.push(&request, Urgency::Essential).map_err(|_| {
                Error::connection("the question cannot be sent: no stream to the client is open")
            })?;
            open.insert(id);
            sent.id = Some(id);
            Ok(())
        };
        let outcome = exchange.session.ask(send).await;
        if let Some(id) = sent.id {
            self.0.lock().remove(&id);
        }
        outcome
    }

    pub fn withdraw_all(&self, exchange: &Exchange) {
        for id in std::mem::take(&mut *self.0.lock()) {
            withdraw(exchange, id);
        }
    }
}

fn withdraw(exchange: &Exchange, id: u64) {
    let params = json::object(json!({ "requestId": id }));
    // Nothing may follow a cancellation, so a closed path is no fault.
    let _ = exchange
        .push(&jsonrpc::encode_call(None, notifications::CANCELLED, &params), Urgency::Essential);
}
