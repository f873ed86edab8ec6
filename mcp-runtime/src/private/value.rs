//! The values that tools, prompts and resources return, and the reply that each becomes.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Draft, Marker};
use crate::error::Error;
use crate::handler::{Outcome, Prompt, Resource, Tool};
use crate::model::{CacheHint, Content, Message, ResourceContents, ToolOutput, to_json};
use crate::schema::Output;
use crate::wire::Reply;

/// A value of a type that this kind of handler knows.
pub struct Plain<Kind>(Marker<Kind>);
/// Any other value, which is sent as JSON.
pub struct Json<Kind>(Marker<Kind>);

pub trait HandlerValue<C> {
    /// Adds what the type says of every result to the handler's listing.
    fn describe(_: &mut Draft) {}
    fn into_answer(self) -> anyhow::Result<Outcome>;
}

pub trait ToolValue {
    fn into_output(self) -> anyhow::Result<ToolOutput>;
}

#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    label = "this type cannot be written as JSON and described by a schema",
    note = "add `#[derive(serde::Serialize, schemars::JsonSchema)]` to it, or return a string, `mcp::Content` or `mcp::ToolOutput`"
)]
pub trait StructuredValue {
    fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema;
    fn json(&self) -> Result<String, String>;
}

#[diagnostic::on_unimplemented(
    message = "a prompt cannot return `{Self}`",
    label = "this type is no message",
    note = "return a string, `mcp::Message`, `mcp::Content`, a `Vec` of messages or content, or a `Result` of one of these"
)]
pub trait PromptValue {
    fn into_messages(self) -> Vec<Message>;
}

/// Contents with an empty URI get the one that they were read by.
pub trait ResourceValue {
    const MIME_TYPE: Option<&'static str>;
    fn into_contents(self) -> Option<Vec<ResourceContents>>;
}

#[diagnostic::on_unimplemented(
    message = "a resource cannot return `{Self}`",
    label = "this type cannot be written as JSON",
    note = "add `#[derive(serde::Serialize)]` to it, or return a string, bytes or `mcp::ResourceContents`"
)]
pub trait JsonValue {
    fn json(&self) -> Result<String, String>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + JsonSchema> StructuredValue for T {
    fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        generator.subschema_for::<T>()
    }

    fn json(&self) -> Result<String, String> {
        to_json(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> JsonValue for T {
    fn json(&self) -> Result<String, String> {
        to_json(self)
    }
}

impl<T: ToolValue> HandlerValue<Plain<Tool>> for T {
    fn into_answer(self) -> anyhow::Result<Outcome> {
        self.into_output().map(Reply::Tool).map(Outcome::of)
    }
}

impl<T: StructuredValue> HandlerValue<Json<Tool>> for T {
    fn describe(draft: &mut Draft) {
        draft.definition.set_output(Output::derived(T::schema));
    }

    /// The definition, which knows the schema, wraps this and adds the text.
    fn into_answer(self) -> anyhow::Result<Outcome> {
        let json = self.json().map_err(anyhow::Error::msg)?;
        Ok(Outcome::of(Reply::Tool(ToolOutput { structured: Some(json), ..ToolOutput::default() })))
    }
}

impl<T: PromptValue> HandlerValue<Plain<Prompt>> for T {
    fn into_answer(self) -> anyhow::Result<Outcome> {
        Ok(Outcome::of(Reply::Prompt { description: None, messages: self.into_messages() }))
    }
}

impl<T: ResourceValue> HandlerValue<Plain<Resource>> for T {
    fn describe(draft: &mut Draft) {
        if let Some(mime_type) = T::MIME_TYPE {
            draft.assume_mime_type(mime_type);
        }
    }

    fn into_answer(self) -> anyhow::Result<Outcome> {
        contents_outcome(self.into_contents())
    }
}

impl<T: JsonValue> HandlerValue<Json<Resource>> for T {
    fn describe(draft: &mut Draft) {
        draft.assume_mime_type("application/json");
    }

    fn into_answer(self) -> anyhow::Result<Outcome> {
        contents_outcome(self.json().map_err(anyhow::Error::msg)?.into_contents())
    }
}

impl<T: JsonValue> HandlerValue<Json<Option<Resource>>> for Option<T> {
    fn describe(draft: &mut Draft) {
        <T as HandlerValue<Json<Resource>>>::describe(draft);
    }

    fn into_answer(self) -> anyhow::Result<Outcome> {
        self.map_or_else(
            || contents_outcome(None),
            <T as HandlerValue<Json<Resource>>>::into_answer,
        )
    }
}

fn contents_outcome(contents: Option<Vec<ResourceContents>>) -> anyhow::Result<Outcome> {
    let contents = contents.ok_or_else(|| Error::not_found("the resource does not exist"))?;
    Ok(Outcome::of(Reply::Contents(contents, CacheHint::default())))
}

macro_rules! tool_values {
    ($($($type:ty),* => |$value:ident| $output:expr;)*) => {$($(
        impl ToolValue for $type {
            fn into_output(self) -> anyhow::Result<ToolOutput> {
                let $value = self;
                Ok($output.into())
            }
        }
    )*)*};
}

tool_values! {
    (), String, &str, Content, Vec<Content>, ToolOutput => |value| value;
    Box<str>, Cow<'_, str> => |text| String::from(text);
    &String, Arc<str>, char, bool => |value| value.to_string();
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |number| number.to_string();
    f32, f64 => |number| {
        anyhow::ensure!(number.is_finite(), "the result is {number}, which JSON cannot carry");
        number.to_string()
    };
}

macro_rules! prompt_values {
    ($($($type:ty),* => |$value:ident| $messages:expr;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl PromptValue for $type {
            fn into_messages(self) -> Vec<Message> {
                let $value = self;
                $messages
            }
        }
    )*)*};
}

prompt_values! {
    String, &str, Content => |content| vec![Message::user(content)];
    &String, Box<str>, Arc<str>, Cow<'_, str> => |text| vec![Message::user(text.to_string())];
    Vec<Content> => |blocks| blocks.into_iter().map(Message::user).collect();
    Message => |message| vec![message];
    Vec<Message> => |messages| messages;
}

macro_rules! resource_values {
    ($($($type:ty),* => $mime_type:expr, |$value:ident| $contents:expr;)*) => {$($(
        impl ResourceValue for $type {
            const MIME_TYPE: Option<&'static str> = $mime_type;

            fn into_contents(self) -> Option<Vec<ResourceContents>> {
                let $value = self;
                Some($contents)
            }
        }
    )*)*};
}

resource_values! {
    String, &str, &String, Box<str>, Cow<'_, str> =>
        Some("text/plain"), |text| vec![ResourceContents::text("", text)];
    Arc<str> => Some("text/plain"), |text| vec![ResourceContents::text("", &*text)];
    Vec<u8>, &[u8], &Vec<u8>, Box<[u8]>, Arc<[u8]>, Cow<'_, [u8]> =>
        Some("application/octet-stream"), |bytes| vec![ResourceContents::binary("", bytes)];
    ResourceContents => None, |contents| vec![contents];
    Vec<ResourceContents> => None, |contents| contents;
}

impl<T: ResourceValue> ResourceValue for Option<T> {
    const MIME_TYPE: Option<&'static str> = T::MIME_TYPE;

    fn into_contents(self) -> Option<Vec<ResourceContents>> {
        self?.into_contents()
    }
}
