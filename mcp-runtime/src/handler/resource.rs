//! Resources, and how to build one while the program runs.

use serde_json::Value;

use super::{Definition, Outcome, Run, Template};
use crate::call::Context;
use crate::model::{CacheHint, Kind, ResourceContents};

/// A resource, or a template of resources, that a server can offer.
/// [`resources!`](crate::resources) makes these from functions.
#[derive(Debug)]
pub struct Resource(pub(crate) Box<Definition>);

impl Resource {
    /// A resource from its URI and a closure. If the URI is a template, the closure gets the values
    /// of its variables, as an object of strings.
    ///
    /// ```
    /// let table = mcp::Resource::new("db://{table}", "table", async |variables, _| {
    ///     Ok(format!("The rows of {}", variables["table"]))
    /// });
    /// let server = mcp::Server::new("db", "1.0.0").resources([table.mime_type("text/csv")]);
    /// ```
    #[track_caller]
    pub fn new<F, Fut, T>(uri: impl Into<String>, name: impl Into<String>, handler: F) -> Self
    where
        F: Fn(Value, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<T>> + Send + 'static,
        T: Into<ResourceContents>,
    {
        let run: Run = Box::new(move |arguments| {
            let work = handler(arguments.take_all(), arguments.ctx.clone());
            Some(Box::pin(async move { Ok(Outcome::from(vec![work.await?.into()])) }))
        });
        let (uri, mut definition) =
            (uri.into(), Definition::made_by("Resource::new", Kind::Resource, &name.into(), run));
        let is_template = uri.contains(['{', '}']);
        if !uri.split('{').next().is_some_and(|start| start.contains(':')) {
            definition.problems.push(format!("`{uri}` has no scheme, as `notes://` is one"));
        } else if is_template {
            match Template::supplied(&uri, false) {
                Ok(template) => definition.template = Some(template),
                Err(problem) => definition.problems.push(problem),
            }
        }
        definition.set(if is_template { "uriTemplate" } else { "uri" }, uri.into());
        Self(Box::new(definition))
    }

    /// Sets the media type of its contents.
    #[must_use]
    pub fn mime_type(mut self, mime_type: impl Into<String>) -> Self {
        self.0.set("mimeType", mime_type.into().into());
        self
    }

    /// Lets clients cache its contents.
    #[must_use]
    pub fn cache(mut self, hint: CacheHint) -> Self {
        self.0.cache = hint;
        self
    }
}
