//! The wrappers given to `Server::around`.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::call::{Context, Work};
use crate::handler::{Definition, Item, Outcome};
use crate::wire::Method;

pub(crate) type Wrapper = Arc<dyn Fn(Call, Next) -> Work<Outcome> + Send + Sync>;

/// A call of a tool, prompt or resource, as [`Server::around`](crate::Server::around) sees it.
pub struct Call {
    definition: Arc<Definition>,
    arguments: Value,
    /// As the client sent it.
    uri: String,
    own_uri: Option<String>,
    /// Why the arguments will be refused. Wrappers see such calls too, for audit and rate limits.
    refusal: Option<String>,
    ctx: Context,
}

impl Call {
    pub(super) fn new(
        definition: Arc<Definition>,
        arguments: Value,
        uri: &str,
        refusal: Option<String>,
        ctx: Context,
    ) -> Self {
        Self {
            own_uri: definition.own_spelling(uri),
            uri: uri.into(),
            definition,
            arguments,
            refusal,
            ctx,
        }
    }

    /// `tools/call`, `prompts/get` or `resources/read`.
    pub fn method(&self) -> &str {
        Method::Invoke(self.definition.kind).name()
    }

    /// The handler's name.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Its hints and its `_meta`.
    pub fn item(&self) -> Item<'_> {
        Item(&self.definition)
    }

    /// The URI, if a resource is being read. It is spelt as the resource declares it, so that a
    /// client cannot slip past a comparison with `SECRET://` for `secret://`.
    pub fn uri(&self) -> Option<&str> {
        self.own_uri.as_deref()
    }

    /// The arguments, or a template's variables, as the handler will get them: after repair.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// The request's context.
    pub fn context(&self) -> &Context {
        &self.ctx
    }
}

/// The rest of the way to the handler.
pub struct Next {
    wrappers: Arc<[Wrapper]>,
    depth: usize,
}

impl Next {
    pub(super) fn new(wrappers: Arc<[Wrapper]>) -> Self {
        Self { wrappers, depth: 0 }
    }

    /// Runs the inner wrappers and the handler.
    ///
    /// # Errors
    /// The handler's own. Arguments that a tool refuses are no `Err`, but an outcome that
    /// [`is_error`](Outcome::is_error).
    pub async fn run(self, call: Call) -> anyhow::Result<Outcome> {
        if let Some(wrapper) = self.wrappers.get(self.depth) {
            return wrapper(call, Self { wrappers: self.wrappers.clone(), depth: self.depth + 1 })
                .await;
        }
        let Call { definition, arguments, uri, refusal, ctx, .. } = call;
        match refusal {
            Some(text) => definition.refusal(text),
            None => Ok(definition.finish(definition.start(arguments, ctx).await?, &uri)),
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("method", &self.method())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
