//! The tools and apps that a server offers for the sake of other tools, which share them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::handler::Definition;
use crate::model::Kind;
use crate::wire::List;

/// Each helper, and how many tools need it.
#[derive(Clone, Default)]
pub(super) struct Helpers(HashMap<(List, String), (Arc<Definition>, usize)>);

fn place(helper: &Definition) -> (List, String) {
    (helper.list(), helper.key().into())
}

/// Whether two tools have brought the same helper.
pub(super) fn is_same(one: &Definition, other: &Definition) -> bool {
    one.is_helper && one.origin == other.origin && one.app.service == other.app.service
}

impl Helpers {
    /// Counts one more need, and swaps the helper for the one that is shared. Says whether nobody
    /// needed it before.
    pub fn hold(&mut self, helper: &mut Arc<Definition>) -> bool {
        let (shared, needs) = self.0.entry(place(helper)).or_insert_with(|| (helper.clone(), 0));
        *helper = shared.clone();
        *needs += 1;
        *needs == 1
    }

    /// Says whether nobody needs it now. A tool stays callable, for the jobs that still run.
    pub fn release(&mut self, helper: &Definition) -> bool {
        let Some((_, needs)) = self.0.get_mut(&place(helper)) else { return false };
        *needs -= 1;
        let is_unneeded = *needs == 0;
        if is_unneeded && helper.kind != Kind::Tool {
            self.0.remove(&place(helper));
        }
        is_unneeded
    }

    pub fn get(&self, list: List, key: &str) -> Option<&Arc<Definition>> {
        self.0.get(&(list, key.into())).map(|(helper, _)| helper)
    }
}
