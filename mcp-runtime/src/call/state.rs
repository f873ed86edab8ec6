use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::sync::RwLock;

/// The value given to [`Server::state`](crate::Server::state), as a handler's parameter.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering};
///
/// /// Count the calls.
/// #[mcp::tool]
/// fn count(calls: mcp::State<AtomicU64>) -> u64 {
///     calls.fetch_add(1, Ordering::Relaxed) + 1
/// }
///
/// assert_eq!(count(mcp::State::new(AtomicU64::new(4))), 5);
/// ```
#[derive(Debug)]
pub struct State<T>(Arc<T>);

impl<T> State<T> {
    /// Wraps a value, for calling a handler directly.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// One value of each type.
#[derive(Default)]
pub(crate) struct States(RwLock<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl States {
    /// Returns whether this was the first value of its type.
    pub fn insert<T: Send + Sync + 'static>(&self, value: T) -> bool {
        self.0.write().insert(TypeId::of::<T>(), Arc::new(value)).is_none()
    }

    pub fn clear(&self) {
        // Their `Drop` is the user's code, which must not run under the lock.
        let _values = std::mem::take(&mut *self.0.write());
    }

    pub fn copy(&self) -> Self {
        Self(RwLock::new(self.0.read().clone()))
    }

    pub fn has(&self, id: TypeId) -> bool {
        self.0.read().contains_key(&id)
    }

    pub fn get<T: Send + Sync + 'static>(&self) -> Option<State<T>> {
        self.0.read().get(&TypeId::of::<T>())?.clone().downcast().ok().map(State)
    }
}
