//! The settings of optional modules and of transports, which the core carries without knowing them.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

/// One value of each type. A clone is independent of the original.
#[derive(Clone, Default)]
pub(crate) struct ModuleSettings(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl ModuleSettings {
    pub fn get<T: Clone + Default + 'static>(&self) -> T {
        self.0
            .get(&TypeId::of::<T>())
            .and_then(|set| set.downcast_ref())
            .cloned()
            .unwrap_or_default()
    }

    pub fn edit<T: Clone + Default + Send + Sync + 'static>(
        &mut self,
        change: impl FnOnce(&mut T),
    ) {
        let mut settings = self.get();
        change(&mut settings);
        self.0.insert(TypeId::of::<T>(), Arc::new(settings));
    }
}
