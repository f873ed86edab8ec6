//! The callbacks for custom notifications from a peer.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Direction, DropLog, DropReason};
use crate::model::Notification;

type Receiver = Arc<dyn Fn(&str, Value) -> serde_json::Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Receivers {
    typed: HashMap<&'static str, Vec<Receiver>>,
    other: Vec<Receiver>,
}

impl Receivers {
    pub fn add<N: Notification + DeserializeOwned>(
        &mut self,
        callback: impl Fn(N) + Send + Sync + 'static,
    ) {
        self.typed
            .entry(N::METHOD)
            .or_default()
            .push(Arc::new(move |_, params| Self::decode(params).map(&callback)));
    }

    pub fn decode<N: DeserializeOwned>(params: Value) -> serde_json::Result<N> {
        N::deserialize(&params).or_else(|error| without_meta(params).ok_or(error))
    }

    pub fn add_other(&mut self, callback: impl Fn(&str, Value) + Send + Sync + 'static) {
        self.other.push(Arc::new(move |method, params| {
            callback(method, params);
            Ok(())
        }));
    }

    fn of(&self, method: &str) -> &[Receiver] {
        self.typed.get(method).unwrap_or(&self.other)
    }

    pub fn handle(&self, method: &str) -> bool {
        !self.of(method).is_empty()
    }

    pub fn deliver(&self, method: &str, params: &Value, drops: &DropLog) {
        for receiver in self.of(method) {
            if let Err(error) = receiver(method, params.clone()) {
                drops.report(Direction::Inbound, method, DropReason::BadParams, &error.to_string());
            }
        }
    }
}

/// A peer may add `_meta` to any notification, even to one whose type has no fields or refuses
/// unknown ones.
fn without_meta<N: DeserializeOwned>(mut params: Value) -> Option<N> {
    let members = params.as_object_mut()?;
    members.remove("_meta");
    let is_empty = members.is_empty();
    N::deserialize(&params).ok().or_else(|| N::deserialize(Value::Null).ok().filter(|_| is_empty))
}
