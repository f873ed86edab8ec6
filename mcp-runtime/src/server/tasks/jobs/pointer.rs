//! Lets a call on another replica find the job that it would join.
//!
//! A pointer is a record whose id comes from the call, and which holds the job's id. The job's own
//! id must be random, since it is all that a ticket proves.

use serde_json::json;

use crate::call::Origin;
use crate::json;
use crate::server::tasks::store::TaskStore;

const FORMAT: u64 = 1;

/// Only a caller with a name is the same on another replica.
fn id_of(store: &TaskStore, origin: &Origin, key: &str) -> Option<String> {
    (store.backend.is_shared() && !origin.principal().is_empty()).then(|| format!("join-{key}"))
}

/// A job whose pointer is not written still runs, and can be joined on its own replica.
pub(in crate::server::tasks) async fn write(
    store: &TaskStore,
    origin: &Origin,
    key: &str,
    task_id: &str,
) {
    if let Some(id) = id_of(store, origin, key) {
        let text = json!({ "format": FORMAT, "taskId": task_id }).to_string();
        let _ = store.backend.create(&id, &text, store.keeping()).await;
    }
}

pub(super) async fn read(store: &TaskStore, origin: &Origin, key: &str) -> Option<String> {
    decode(&store.backend.read(&id_of(store, origin, key)?).await.ok()??.text)
}

fn decode(text: &str) -> Option<String> {
    let pointer = json::parse(text).ok().filter(|pointer| pointer["format"] == FORMAT)?;
    pointer["taskId"].as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    /// Never change the fixture. A new format gets a new one beside it.
    #[test]
    fn a_pointer_of_format_1_is_read() {
        let task_id = super::decode(include_str!("pointer-v1.json"));
        assert_eq!(task_id.as_deref(), Some("5f3a0c7be1d24968a07c3b5d9e1f42c9"));
    }
}
