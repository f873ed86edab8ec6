//! No URI gives a variable that could leave a folder, and every harmless value survives encoding.
//!
//! The input is the text that follows a template's scheme.
#![no_main]

use std::path::{Component, Path};
use std::sync::LazyLock;

use mcp::fuzzing::Template;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// Only the variable named `path` may span segments.
static TEMPLATES: LazyLock<[Template; 5]> = LazyLock::new(|| {
    ["n://{name}", "n://{+path}", "n://{a}/{b}.md", "n://{a}-{b}.{c}", "n://{+path}/({a})?v={b}"]
        .map(|template| Template::new(template).unwrap())
});

fn stays_inside(value: &str) -> bool {
    let is_inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    !value.is_empty()
        && !value.contains(['\0', '\\'])
        && Path::new(value).components().all(is_inward)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let uri = format!("n://{text}");
    for variables in TEMPLATES.iter().filter_map(|template| template.read(&uri)?.ok()) {
        for (name, value) in variables.as_object().unwrap() {
            let value = value.as_str().unwrap();
            assert!(stays_inside(value) && (name == "path" || !value.contains('/')), "{value:?}");
        }
    }
    let encoded = format!("n://{}", utf8_percent_encode(text, NON_ALPHANUMERIC));
    // A longer URI may be refused for its length alone.
    if encoded.len() <= 16 * 1024 {
        let read = TEMPLATES[1].read(&encoded).and_then(Result::ok);
        assert_eq!(read, stays_inside(text).then(|| json!({ "path": text })));
    }
});
