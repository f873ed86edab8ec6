//! Wakes those in this process who follow a record, when the backend says that it was written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::server::backend::Event;
use crate::sync::Mutex;

/// Bounded by the requests in flight, since each driver and each listen stream is one.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, Vec<Arc<TaskWaker>>>>);

#[derive(Default)]
struct TaskWaker {
    is_driver: bool,
    written: Mutex<BTreeSet<String>>,
    woken: Notify,
}

impl TaskWaker {
    fn wake(&self, id: &str) {
        self.written.lock().insert(id.into());
        self.woken.notify_one();
    }
}

pub(super) struct Watch {
    watchers: Arc<Watchers>,
    ids: Vec<String>,
    waker: Arc<TaskWaker>,
}

impl Watchers {
    pub fn hear(&self, event: &Event) {
        let all = self.0.lock();
        let wake = |id: &String| {
            for waker in all.get(id).into_iter().flatten() {
                waker.wake(id);
            }
        };
        match event {
            Event::Task(id) => wake(id),
            Event::Missed => all.keys().for_each(wake),
            Event::Changed(_) => {}
        }
    }

    /// Whether this process runs the task. Such a task is not lost, even if its lease has lapsed
    /// while the store was away.
    pub fn is_driven_here(&self, id: &str) -> bool {
        self.0.lock().get(id).is_some_and(|wakers| wakers.iter().any(|waker| waker.is_driver))
    }

    pub fn watch(self: &Arc<Self>, ids: Vec<String>, is_driver: bool) -> Watch {
        let (mut all, waker) =
            (self.0.lock(), Arc::new(TaskWaker { is_driver, ..TaskWaker::default() }));
        for id in &ids {
            all.entry(id.clone()).or_default().push(waker.clone());
        }
        Watch { watchers: self.clone(), ids, waker }
    }
}

impl Watch {
    /// Waits for writes, and says which records they went to.
    pub async fn written(&self) -> BTreeSet<String> {
        self.waker.woken.notified().await;
        std::mem::take(&mut self.waker.written.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        for id in &self.ids {
            let Some(wakers) = all.get_mut(id) else { continue };
            wakers.retain(|waker| !Arc::ptr_eq(waker, &self.waker));
            if wakers.is_empty() {
                all.remove(id);
            }
        }
    }
}
