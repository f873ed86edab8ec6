//! The public types that describe what goes over the wire, in any revision.
//!
//! Most keep the JSON object that they stand for, so members that this crate does not know survive.

/// Declares a type that keeps a JSON object, with accessors for some of its string members.
macro_rules! json_view {
    ($(#[$doc:meta])* $name:ident { $($(#[$member_doc:meta])* $member:ident: $type:ty = $key:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name(pub(crate) $crate::json::Object);

        impl $name {
            $($(#[$member_doc])*
            pub fn $member(&self) -> $type {
                $crate::model::Member::read(self.0.get($key))
            })*

            /// Any member of the JSON object, by its name in the protocol.
            pub fn get(&self, member: &str) -> Option<&serde_json::Value> {
                self.0.get(member)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.0.serialize(serializer)
            }
        }
    };
}

#[cfg(feature = "elicit")]
mod answer;
mod binary;
mod content;
mod finite;
mod info;
mod level;
#[cfg(feature = "client")]
mod listed;
mod notification;
mod output;
mod revision;
#[cfg(feature = "elicit")]
mod sampling;

pub use content::{Content, Message, ResourceContents, Role};
pub(crate) use finite::{to_json, to_value};
pub use info::{CacheHint, Implementation, ResourceInfo};
pub use level::Level;
#[cfg(feature = "client")]
pub use listed::{PromptInfo, PromptOutput, ResourceTemplateInfo, ToolInfo};
pub(crate) use notification::params_of;
pub use notification::{Derived, Notification};
pub use output::ToolOutput;
pub use revision::Revision;
#[cfg(feature = "elicit")]
pub use {
    answer::{Answer, Root},
    sampling::{Sampled, Sampling},
};

use serde_json::Value;

/// The three things that a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A function for a model to call.
    Tool,
    /// Messages for a user to choose.
    Prompt,
    /// Data to read by its URI.
    Resource,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub(crate) fn noun(self) -> &'static str {
        ["tool", "prompt", "resource"][self as usize]
    }

    /// The name of its capability, and of its list.
    pub(crate) fn plural(self) -> &'static str {
        ["tools", "prompts", "resources"][self as usize]
    }
}

/// How an accessor reads a member that may be absent or of the wrong type.
pub(crate) trait Member<'a> {
    fn read(value: Option<&'a Value>) -> Self;
}

impl<'a> Member<'a> for Option<&'a str> {
    fn read(value: Option<&'a Value>) -> Self {
        value?.as_str()
    }
}

impl<'a> Member<'a> for &'a str {
    fn read(value: Option<&'a Value>) -> Self {
        value.and_then(Value::as_str).unwrap_or_default()
    }
}

impl<'a> Member<'a> for Option<&'a Value> {
    fn read(value: Option<&'a Value>) -> Self {
        value
    }
}

impl<'a> Member<'a> for &'a Value {
    fn read(value: Option<&'a Value>) -> Self {
        value.unwrap_or(&Value::Null)
    }
}
