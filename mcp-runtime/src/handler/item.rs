//! A tool, prompt or resource, as a program looks at it.

use serde_json::Value;

use super::Definition;
use crate::model::Kind;

/// A tool, prompt or resource, as [`Server::filter`](crate::Server::filter) sees it.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a>(pub(crate) &'a Definition);

/// What an [`Item`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ItemKind {
    /// A tool.
    Tool,
    /// A prompt.
    Prompt,
    /// A resource, or a template of resources.
    Resource,
}

impl<'a> Item<'a> {
    /// What it is.
    pub fn kind(self) -> ItemKind {
        match self.0.kind {
            Kind::Tool => ItemKind::Tool,
            Kind::Prompt => ItemKind::Prompt,
            Kind::Resource => ItemKind::Resource,
        }
    }

    /// Its name, with any prefix.
    pub fn name(self) -> &'a str {
        &self.0.name
    }

    /// The URI of a resource, or the text of a template.
    pub fn uri(self) -> Option<&'a str> {
        (self.0.kind == Kind::Resource).then(|| self.0.key())
    }

    /// Whether it is a prompt, a resource, or a tool that says that it changes nothing.
    pub fn is_read_only(self) -> bool {
        self.0.kind != Kind::Tool || self.0.hint("readOnlyHint")
    }

    /// Whether it may delete or overwrite. The protocol assumes that of a tool which does not say.
    pub fn is_destructive(self) -> bool {
        !self.is_read_only()
            && self.get("annotations").is_none_or(|hints| hints["destructiveHint"] != false)
    }

    /// An entry of its `_meta`.
    pub fn meta(self, key: &str) -> Option<&'a Value> {
        self.get("_meta")?.get(key)
    }

    /// Any member of its listing but the input schema, such as `annotations`.
    pub fn get(self, member: &str) -> Option<&'a Value> {
        self.0.listing.members.get(member)
    }
}
