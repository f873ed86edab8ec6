//! What one client may see of a server.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::registry::Registry;
use crate::call::{Context, Exchange, Origin, Session};
use crate::error::Error;
use crate::handler::{Definition, Item};
use crate::jsonrpc::RequestId;
use crate::sync::RwLock;
use crate::wire::{List, RequestMeta};

pub(crate) type Filter = Arc<dyn Fn(Item<'_>, &Context) -> bool + Send + Sync>;

/// The registry as the filters show it to the client of one request. What they hide does not exist.
pub(super) struct View<'a> {
    pub registry: &'a Registry,
    pub origin: &'a Origin,
    filters: &'a [Filter],
    /// `None` if there are no filters.
    ctx: Option<Context>,
}

impl<'a> View<'a> {
    pub fn new(
        registry: &'a Registry,
        filters: &'a [Filter],
        (id, meta, session, origin): (&RequestId, &RequestMeta, &Arc<Session>, &'a Origin),
    ) -> Self {
        let inspected =
            || Exchange::inspected(id.clone(), meta.clone(), session.clone(), origin.clone());
        Self {
            registry,
            origin,
            filters,
            ctx: (!filters.is_empty()).then(|| Context::new(inspected())),
        }
    }

    pub fn is_filtered(&self) -> bool {
        self.ctx.is_some()
    }

    /// A helper comes and goes with the tools that need it. A filter that panics hides the item.
    pub fn shows(&self, definition: &Definition) -> bool {
        let Some(ctx) = &self.ctx else { return true };
        if definition.is_helper {
            let needs = |tool: &&Arc<Definition>| {
                tool.helpers.iter().any(|helper| std::ptr::eq(&**helper, definition))
            };
            let mut tools = self.registry.all().filter(needs).peekable();
            return tools.peek().is_none() || tools.any(|tool| self.shows(tool));
        }
        let passes = || self.filters.iter().all(|filter| filter(Item(definition), ctx));
        catch_unwind(AssertUnwindSafe(passes)).unwrap_or(false)
    }

    pub fn named(&self, list: List, name: &str) -> Result<Arc<Definition>, Error> {
        let found = self.registry.named(list, name)?;
        if self.shows(&found) { Ok(found) } else { Err(Registry::unknown(list, name)) }
    }

    /// The resource at a URI. No filter could tell what a URI outside the lists stands for.
    pub fn resource(&self, uri: &str) -> Result<Arc<Definition>, Error> {
        let unlisted = || self.registry.unlisted.as_ref().filter(|_| !self.is_filtered());
        let found = self.registry.closest(uri).or_else(unlisted).filter(|found| self.shows(found));
        // An upstream chooses among its templates by rules of its own.
        let may_be_hidden = |found: &Definition| {
            self.is_filtered()
                && found.forwarding.is_some()
                && found.template.is_some()
                && !self.registry.mounted_templates_for(uri).all(|other| self.shows(other))
        };
        found
            .filter(|found| !may_be_hidden(found))
            .cloned()
            .ok_or_else(|| Registry::no_resource(uri))
    }

    /// Whether the client may hear of a URI's changes. One that nothing serves yet may come to be
    /// hidden, so it is heard only where nothing is.
    pub fn may_hear(&self, uri: &str) -> Result<Option<Arc<Definition>>, Error> {
        match self.resource(uri) {
            Ok(definition) => self.origin.require(&definition.scopes).map(|()| Some(definition)),
            Err(error) if self.is_filtered() => Err(error),
            Err(_) => Ok(None),
        }
    }
}

/// What a running server leaves with its requests, for a look that comes after dispatch.
pub(super) struct Filters {
    pub registry: Arc<RwLock<Registry>>,
    pub all: Arc<[Filter]>,
}

/// Whether a tool that exists is hidden from the client of a request.
#[allow(dead_code, reason = "only tasks ask")]
pub(super) fn is_hidden(tool: &str, request: &Exchange) -> bool {
    let Some(Filters { registry, all }) =
        request.host().filters().and_then(|any| any.downcast_ref())
    else {
        return false;
    };
    let registry = registry.read();
    let view =
        View::new(&registry, all, (&request.id, &request.meta, &request.session, &request.origin));
    registry.get(List::Tools, tool).is_some_and(|tool| !view.shows(tool))
}
