//! The methods that tools, prompts and resources have in common.

use serde_json::{Value, json};

use super::{Item, Prompt, Resource, Tool};

macro_rules! common_methods {
    ($($type:ty),*) => {$(
        impl $type {
            /// Its name.
            pub fn name(&self) -> &str {
                &self.0.name
            }

            /// Its hints, its `_meta` and the rest of its listing.
            pub fn item(&self) -> Item<'_> {
                Item(&self.0)
            }

            /// Gives it another name.
            #[must_use]
            pub fn rename(mut self, name: impl AsRef<str>) -> Self {
                self.0.rename(name.as_ref());
                self
            }

            /// Sets the name meant for people.
            #[must_use]
            pub fn title(mut self, title: impl Into<String>) -> Self {
                self.0.set("title", title.into().into());
                self
            }

            /// Sets what it is for.
            #[must_use]
            pub fn description(mut self, description: impl Into<String>) -> Self {
                self.0.set("description", description.into().into());
                self
            }

            /// Sets the URL of its icon.
            #[must_use]
            pub fn icon(mut self, url: impl Into<String>) -> Self {
                self.0.set("icons", json!([{ "src": url.into() }]));
                self
            }

            /// Adds an entry to its `_meta`.
            #[must_use]
            pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
                self.0.set_meta(key, value.into());
                self
            }

            /// Adds scopes that a caller's token must have.
            #[must_use]
            pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
                self.0.add_scopes(scopes.into_iter().map(Into::into).collect());
                self
            }
        }
    )*};
}

common_methods!(Tool, Prompt, Resource);
