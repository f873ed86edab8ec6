//! The handlers that answer a server's questions, in both eras.

use std::sync::Arc;

use serde_json::{Value, json};

use super::builder::ClientBuilder;
use crate::model::{Answer, Revision, Root, Sampled, Sampling};
use crate::wire::input_response::{self, Mode};

/// A server's question to the user: a form to fill in, or a page to open.
#[derive(Clone, Debug, PartialEq)]
pub struct Elicitation {
    message: String,
    mode: Mode,
}

impl Elicitation {
    /// What to tell the user.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The JSON Schema of the form, if it is one.
    pub fn schema(&self) -> Option<&Value> {
        match &self.mode {
            Mode::Form(schema) => Some(schema),
            Mode::Url(_) => None,
        }
    }

    /// The page to open, if it is no form. The server chose it, so show the user the whole URL and
    /// open it only with their consent.
    pub fn url(&self) -> Option<&str> {
        match &self.mode {
            Mode::Url(url) => Some(url),
            Mode::Form(_) => None,
        }
    }
}

impl ClientBuilder {
    /// Answers a server's forms and links, and so declares that the client takes them.
    ///
    /// An accepted form is a JSON object; fields that it lacks get the form's defaults. The value
    /// of an accepted link is ignored.
    pub fn on_elicit<F>(self, handler: impl Fn(Elicitation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<Answer<Value>>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let modes = json!({ "form": {}, "url": {} });
        self.answering("elicitation/create", ("elicitation", modes), move |params, _| {
            let handler = handler.clone();
            async move {
                let (message, mode) = input_response::read_elicitation(&params)?;
                let given = handler(Elicitation { message, mode: mode.clone() }).await?;
                Ok(input_response::write_answer(given, &mode)?)
            }
        })
    }

    /// Lets a server use the client's language model, and declares that it may.
    pub fn on_sample<F>(self, handler: impl Fn(Sampling) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<Sampled>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        self.answering(
            "sampling/createMessage",
            ("sampling", json!({})),
            move |params, revision| {
                let handler = handler.clone();
                async move {
                    let sampled = handler(input_response::read_sampling(params)?).await?;
                    Ok(input_response::write_sampled(sampled, revision))
                }
            },
        )
    }

    /// Sets the directories and files that a server is told to work in, if it asks.
    pub fn roots(self, roots: impl IntoIterator<Item = Root>) -> Self {
        let result = json!({ "roots": Vec::from_iter(roots) });
        self.answering("roots/list", ("roots", json!({})), move |_, _| {
            std::future::ready(Ok(result.clone()))
        })
    }

    fn answering<F>(
        mut self,
        method: &'static str,
        (capability, settings): (&str, Value),
        answerer: impl Fn(Value, Revision) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = anyhow::Result<Value>> + Send + 'static,
    {
        self.config.capabilities.insert(capability.into(), settings);
        self.config
            .answerers
            .insert(method, Arc::new(move |params, revision| Box::pin(answerer(params, revision))));
        self
    }
}
