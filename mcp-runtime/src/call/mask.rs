//! Keeps secrets out of logs and error texts.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::error::Error;
use crate::sync::RwLock;
use crate::wire::Reply;

const MASK: &str = "[redacted]";

/// The values given to `Server::redact`.
#[derive(Default)]
pub(crate) struct Secrets {
    /// Spares every log a lock in servers that have none.
    any: AtomicBool,
    /// Longest first, so that a secret which contains another goes whole.
    values: RwLock<Vec<String>>,
}

impl Secrets {
    pub fn copy(&self) -> Self {
        let values = self.values.read().clone();
        Self { any: AtomicBool::new(!values.is_empty()), values: RwLock::new(values) }
    }

    pub fn add(&self, secret: &str) {
        // A secret that was read from a file ends in a line break that its uses lack.
        let secret = secret.trim();
        if secret.is_empty() {
            return;
        }
        let mut values = self.values.write();
        // `{:?}` and JSON escape quotes and backslashes.
        values.extend([secret.to_owned(), secret.replace('\\', "\\\\").replace('"', "\\\"")]);
        values.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        values.dedup();
        self.any.store(true, Ordering::Release);
    }

    /// A mask for these and for the bearer token of one request.
    pub fn with<'a>(&'a self, token: Option<&'a str>) -> Mask<'a> {
        Mask { secrets: self, token }
    }
}

pub(crate) struct Mask<'a> {
    secrets: &'a Secrets,
    token: Option<&'a str>,
}

impl Mask<'_> {
    pub fn text(&self, text: &mut String) {
        let mut hide = |secret: &str| {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        };
        if let Some(token) = self.token {
            hide(token);
        }
        if self.secrets.any.load(Ordering::Acquire) {
            for secret in self.secrets.values.read().iter() {
                hide(secret);
            }
        }
    }

    /// Masks the text of a failure. A successful result is the handler's to choose.
    pub fn reply(&self, mut reply: Result<Reply, Error>) -> Result<Reply, Error> {
        match &mut reply {
            Ok(Reply::Tool(output)) if output.is_error => {
                for text in output.content.iter_mut().filter_map(|block| block.text_mut()) {
                    self.text(text);
                }
            }
            Ok(_) => {}
            Err(error) => error.edit(|message, data| {
                self.text(message);
                if let Some(data) = data {
                    self.value(data);
                }
            }),
        }
        reply
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                for (mut key, mut member) in std::mem::take(members) {
                    if names_a_credential(&key) && !member.is_null() && !member.is_boolean() {
                        member = MASK.into();
                    }
                    self.text(&mut key);
                    self.value(&mut member);
                    members.insert(key, member);
                }
            }
            _ => {}
        }
    }
}

/// Goes by the end of the name, so `access_token` is one and `token_count` is not.
fn names_a_credential(key: &str) -> bool {
    const ENDINGS: [&str; 13] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "authorization",
        "cookie",
        "credential",
        "credentials",
    ];
    let key = key.replace(['_', '-', '.', ' '], "").to_ascii_lowercase();
    // These two only say which request a notification is about.
    ENDINGS.iter().any(|ending| key.ends_with(ending))
        && key != "progresstoken"
        && key != "mcpruntime/logtoken"
}
