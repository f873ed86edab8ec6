//! Wakes those in this process who follow a record, when the backend says that it was written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::server::backend::Event;
use crate::sync::Mutex;

/// Bounded by the requests in flight, since each keeper and each listen stream is one.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, Vec<Arc<TaskWaker>>>>);

#[derive(Default)]
struct TaskWaker {
    is_keeper: bool,
    written: Mutex<BTreeSet<String>>,
    rung: Notify,
}

impl TaskWaker {
    fn ring(&self, id: &str) {
        self.written.lock().insert(id.into());
        self.rung.notify_one();
    }
}

pub(super) struct Watch {
    watchers: Arc<Watchers>,
    ids: Vec<String>,
    bell: Arc<TaskWaker>,
}

impl Watchers {
    pub fn hear(&self, event: &Event) {
        let ring =
            |(id, bells): (&String, &Vec<Arc<TaskWaker>>)| bells.iter().for_each(|b| b.ring(id));
        match event {
            Event::Task(id) => self.0.lock().get_key_value(id).into_iter().for_each(ring),
            Event::Missed => self.0.lock().iter().for_each(ring),
            Event::Changed(_) => {}
        }
    }

    /// If so its handler is alive, whatever became of the lease while the store was away.
    pub fn is_kept_here(&self, id: &str) -> bool {
        self.0.lock().get(id).is_some_and(|bells| bells.iter().any(|bell| bell.is_keeper))
    }

    pub fn watch(self: &Arc<Self>, ids: Vec<String>, is_keeper: bool) -> Watch {
        let (mut all, bell) =
            (self.0.lock(), Arc::new(TaskWaker { is_keeper, ..TaskWaker::default() }));
        ids.iter().for_each(|id| all.entry(id.clone()).or_default().push(bell.clone()));
        Watch { watchers: self.clone(), ids, bell }
    }
}

impl Watch {
    /// Waits for writes, and says which records they went to.
    pub async fn written(&self) -> BTreeSet<String> {
        self.bell.rung.notified().await;
        std::mem::take(&mut self.bell.written.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        for id in &self.ids {
            let Some(bells) = all.get_mut(id) else { continue };
            bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.is_empty() {
                all.remove(id);
            }
        }
    }
}
