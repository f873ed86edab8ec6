//! What a client finds in a server's lists, and in its prompts.

use serde_json::Value;

use super::Message;

json_view! {
    /// A tool as it stands in a list.
    ToolInfo {
        /// The name to call it by.
        name: &str = "name",
        /// The name meant for people.
        title: Option<&str> = "title",
        /// What it does.
        description: Option<&str> = "description",
        /// The JSON Schema of its arguments.
        input_schema: &Value = "inputSchema",
        /// The JSON Schema of its structured result.
        output_schema: Option<&Value> = "outputSchema",
    }
}

json_view! {
    /// A prompt as it stands in a list.
    PromptInfo {
        /// The name to get it by.
        name: &str = "name",
        /// The name meant for people.
        title: Option<&str> = "title",
        /// What it is for.
        description: Option<&str> = "description",
        /// Its arguments: a list of objects with `name`, `description` and `required`.
        arguments: Option<&Value> = "arguments",
    }
}

json_view! {
    /// A family of resources as it stands in a list.
    ResourceTemplateInfo {
        /// The pattern of its URIs, such as `notes://{name}`.
        uri_template: &str = "uriTemplate",
        /// The name meant for programs.
        name: &str = "name",
        /// The name meant for people.
        title: Option<&str> = "title",
        /// What its resources hold.
        description: Option<&str> = "description",
        /// Their media type.
        mime_type: Option<&str> = "mimeType",
    }
}

/// What getting a prompt gives.
#[derive(Clone, Debug, PartialEq)]
pub struct PromptOutput {
    pub(crate) description: Option<String>,
    pub(crate) messages: Vec<Message>,
}

impl PromptOutput {
    /// What it is for.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Its messages.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }
}
