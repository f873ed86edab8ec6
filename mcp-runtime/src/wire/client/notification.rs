//! The notifications that a server sends.

use serde_json::Value;

use crate::jsonrpc::RequestId;
use crate::model::Kind;
use crate::wire::{Change, key, notifications};

/// What a notification is about, as far as is needed to tell where it goes.
pub(crate) enum ServerNotification {
    Progress {
        token: Option<u64>,
    },
    Log,
    /// A `subscriptions/listen` is open, and will tell the changes that are `granted`.
    Acknowledged {
        subscription: Option<u64>,
        granted: Vec<Change>,
    },
    Cancelled(RequestId),
    Changed(Change),
    Other,
}

impl ServerNotification {
    /// `None` if the params do not fit the method.
    pub fn read(method: &str, params: &Value) -> Option<Self> {
        Some(match method {
            notifications::PROGRESS => {
                Self::Progress { token: params[key::PROGRESS_TOKEN].as_u64() }
            }
            notifications::LOG => Self::Log,
            notifications::ACKNOWLEDGED => Self::Acknowledged {
                subscription: params["_meta"][key::SUBSCRIPTION].as_u64(),
                granted: notifications::read_filter(params.get("notifications"))
                    .unwrap_or_default(),
            },
            notifications::CANCELLED => {
                Self::Cancelled(RequestId::from_json(params["requestId"].clone())?)
            }
            _ => read_change(method, params).map_or(Self::Other, Self::Changed),
        })
    }
}

fn read_change(method: &str, params: &Value) -> Option<Change> {
    let resource = params["uri"].as_str().map(|uri| Change::Resource(uri.into()));
    Kind::ALL.into_iter().map(Change::List).chain(resource).find(|change| change.method() == method)
}
