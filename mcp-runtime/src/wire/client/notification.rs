//! The notifications that a server sends.

use serde_json::Value;

use crate::jsonrpc::{RequestId, echoed_id};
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
                Self::Progress { token: echoed_id(&params[key::PROGRESS_TOKEN]) }
            }
            notifications::LOG => Self::Log,
            notifications::ACKNOWLEDGED => Self::Acknowledged {
                subscription: echoed_id(&params["_meta"][key::SUBSCRIPTION]),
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

/// The request that a log names, if its server is one of ours and was asked to.
pub(crate) fn take_log_token(params: &mut Value) -> Option<u64> {
    let token = params.get("_meta")?[key::LOG_TOKEN].as_u64()?;
    params.as_object_mut()?.remove("_meta");
    Some(token)
}

fn read_change(method: &str, params: &Value) -> Option<Change> {
    let resource = params["uri"].as_str().map(|uri| Change::Resource(uri.into()));
    Kind::ALL.into_iter().map(Change::List).chain(resource).find(|change| change.method() == method)
}
