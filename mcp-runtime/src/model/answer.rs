//! What a client gives back when it is asked for input or for its roots.

use serde_json::json;

use crate::json::object;

/// What the user did with a form or a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the user may have said no"]
pub enum Answer<T> {
    /// The user submitted the form, or agreed to open the link.
    Accepted(T),
    /// The user said no.
    Declined,
    /// The user dismissed the question without choosing.
    Cancelled,
}

impl<T> Answer<T> {
    /// What the user submitted, if anything.
    pub fn accepted(self) -> Option<T> {
        match self {
            Self::Accepted(content) => Some(content),
            Self::Declined | Self::Cancelled => None,
        }
    }

    pub(crate) fn try_map<U, E>(
        self,
        convert: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Answer<U>, E> {
        Ok(match self {
            Self::Accepted(content) => Answer::Accepted(convert(content)?),
            Self::Declined => Answer::Declined,
            Self::Cancelled => Answer::Cancelled,
        })
    }
}

json_view! {
    /// A directory or file that the client wants the server to work in. It is advice, and neither
    /// grants nor limits access.
    Root {
        /// Where it is, as a `file://` URI.
        uri: &str = "uri",
        /// The name meant for people.
        name: Option<&str> = "name",
    }
}

impl Root {
    /// The root at a URI.
    pub fn new(uri: impl Into<String>) -> Self {
        Self(object(json!({ "uri": uri.into() })))
    }

    /// Sets the name meant for people.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.0.insert("name".into(), name.into().into());
        self
    }
}
