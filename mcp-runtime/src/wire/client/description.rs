//! The results of `initialize` and `server/discover`.

use serde_json::Value;

use crate::error::{Error, ErrorKind, code};
use crate::json::{self, Object};
use crate::model::{Implementation, Kind, Revision};
use crate::wire::{Change, key};

/// What a server has said of itself.
#[derive(Clone, Debug)]
pub(crate) struct ServerDescription {
    pub revision: Revision,
    pub info: Option<Implementation>,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl ServerDescription {
    /// Stands in until the server has answered.
    pub fn assuming(revision: Revision) -> Self {
        Self { revision, info: None, capabilities: Object::new(), instructions: None }
    }

    fn read(revision: Revision, info: &Value, result: &Value) -> Self {
        Self {
            revision,
            info: info.as_object().cloned().map(Implementation),
            capabilities: json::object(result["capabilities"].clone()),
            instructions: result["instructions"].as_str().map(str::to_owned),
        }
    }

    pub fn from_initialize(result: &Value) -> Result<Self, Error> {
        let date = result["protocolVersion"].as_str().unwrap_or_default();
        let revision = date.parse().ok().filter(|revision: &Revision| revision.has_sessions());
        let revision = revision.ok_or_else(|| no_common_revision(&result["protocolVersion"]))?;
        Ok(Self::read(revision, &result["serverInfo"], result))
    }

    /// Reads the outcome of `server/discover`. `None` means that the server is a legacy one.
    pub fn from_probe(outcome: Result<Value, Error>) -> Result<Option<Self>, Error> {
        let offered = match &outcome {
            Ok(result) => result.get("supportedVersions"),
            Err(error) if error.code() == Some(code::UNSUPPORTED_REVISION) => {
                error.data().and_then(|d| d.get("supported"))
            }
            Err(error)
                if matches!(
                    error.code(),
                    Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY)
                ) =>
            {
                return Err(error.clone());
            }
            Err(_) => None,
        };
        let Some(offered) = offered else { return Ok(None) };
        let best = json::items(Some(offered))
            .iter()
            .filter_map(|date| date.as_str()?.parse::<Revision>().ok())
            .max();
        match (best.ok_or_else(|| no_common_revision(offered))?, outcome) {
            (revision, _) if revision.has_sessions() => Ok(None),
            (revision, outcome) => outcome.map(|result| {
                let info = result["_meta"].get(key::SERVER_INFO).unwrap_or(&result["serverInfo"]);
                Some(Self::read(revision, info, &result))
            }),
        }
    }

    /// A server may refuse a revision and yet name it as one that it speaks, as during an upgrade.
    pub fn invites_retry(error: &Error) -> bool {
        let supported = json::items(error.data().and_then(|data| data.get("supported")));
        error.code() == Some(code::UNSUPPORTED_REVISION)
            && supported.iter().any(|date| date == Revision::NEWEST.as_str())
    }

    pub fn has_logging(&self) -> bool {
        self.capabilities.contains_key("logging")
    }

    pub fn takes_subscriptions(&self) -> bool {
        self.declares("resources", "subscribe")
    }

    /// Whether a tool may want to be called as a task of 2025-11-25.
    pub fn has_legacy_tasks(&self) -> bool {
        let calls = self.capabilities.get("tasks").map(|tasks| &tasks["requests"]["tools"]["call"]);
        self.revision.has_sessions() && calls.is_some_and(|calls| !calls.is_null())
    }

    /// Whether a call's answer may only say that the work goes on.
    pub fn may_start_tasks(&self) -> bool {
        let extensions = self.capabilities.get("extensions");
        self.has_legacy_tasks() || extensions.is_some_and(|all| all.get(key::TASKS).is_some())
    }

    /// The lists whose changes the server announces.
    pub fn changing_lists(&self) -> Vec<Change> {
        let kinds = Kind::ALL.into_iter();
        kinds.filter(|kind| self.declares(kind.plural(), "listChanged")).map(Change::List).collect()
    }

    fn declares(&self, capability: &str, flag: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|settings| settings[flag] == true)
    }
}

fn no_common_revision(offered: &Value) -> Error {
    let offered = offered.to_string();
    let message = format!(
        "the server speaks {}, and this client {:?}",
        json::excerpt(&offered),
        Revision::newest_first()
    );
    Error::local(ErrorKind::Unsupported, message)
}
