//! Takes out of a description or a content block what a revision does not define.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::app;
use crate::json::{self, Object};
use crate::model::Revision::{self, V2025_03_26, V2025_06_18, V2025_11_25};
use crate::model::{Content, Implementation, ResourceInfo};

/// Members that arrived after the first revision, and mean the same in every kind of object.
const INTRODUCED: [(&str, Revision); 4] = [
    ("title", V2025_06_18),
    ("_meta", V2025_06_18),
    ("outputSchema", V2025_06_18),
    ("icons", V2025_11_25),
];

/// A server's name, and as much else about it as a revision defines.
pub(super) fn implementation(info: &Implementation, revision: Revision) -> Object {
    let mut members = info.0.clone();
    if revision < V2025_11_25 {
        members.retain(|name, _| name != "description" && name != "websiteUrl");
    }
    strip_newer(&mut members, revision);
    members
}

pub(super) fn strip_newer(object: &mut Object, revision: Revision) {
    for (member, since) in INTRODUCED {
        // Hosts show apps in every revision.
        let is_for_apps = |meta: &Value| member == "_meta" && meta.get(app::META_KEY).is_some();
        if revision < since && !object.get(member).is_some_and(is_for_apps) {
            object.remove(member);
        }
    }
}

/// A handler as it stands in a list. Each revision's form is rendered once.
#[derive(Default)]
pub(crate) struct Listing {
    pub members: Object,
    /// Only tools have one.
    pub input_schema: Option<String>,
    rendered: [OnceLock<Arc<[u8]>>; Revision::ALL.len()],
}

impl Listing {
    pub fn new(members: Object, input_schema: Option<String>) -> Self {
        Self { members, input_schema, ..Self::default() }
    }

    pub fn rendered(&self, revision: Revision) -> Arc<[u8]> {
        self.rendered[revision as usize].get_or_init(|| self.render(revision).into()).clone()
    }

    fn render(&self, revision: Revision) -> Vec<u8> {
        let mut members = self.members.clone();
        if self.input_schema.is_some() {
            if revision < V2025_03_26 {
                members.remove("annotations");
            } else if let Some(title) =
                members.get("title").cloned().filter(|_| revision < V2025_06_18)
            {
                json::object_at(&mut members, "annotations").insert("title".into(), title);
            }
        }
        strip_newer(&mut members, revision);
        let mut out = Vec::new();
        json::write(&mut out, &members);
        if let Some(schema) = &self.input_schema {
            out.pop();
            out.extend_from_slice(format!(",\"inputSchema\":{schema}}}").as_bytes());
        }
        out
    }
}

pub(crate) fn render_resource(resource: ResourceInfo, revision: Revision) -> Arc<[u8]> {
    Listing::new(resource.0, None).rendered(revision)
}

/// The block itself if the revision has its kind, else a text that describes it. A kind that we do
/// not know can only be of the newest revision, or of an extension to it.
pub(super) fn content(content: Content, revision: Revision) -> Object {
    let since = match content.kind() {
        "text" | "image" | "resource" => Revision::V2024_11_05,
        "audio" => V2025_03_26,
        "resource_link" => V2025_06_18,
        _ => Revision::NEWEST,
    };
    if revision < since {
        let stand_in = match content.uri() {
            Some(uri) => format!("Resource: {uri}"),
            None => format!(
                "[{} content, which protocol revision {revision} cannot carry]",
                content.kind()
            ),
        };
        return Content::text(stand_in).into_object();
    }
    let mut block = content.into_object();
    strip_newer(&mut block, revision);
    if let Some(Value::Object(embedded)) = block.get_mut("resource") {
        strip_newer(embedded, revision);
    }
    block
}
