//! Good and bad messages, as text, since many are no JSON that a library would write.

use std::io::{self, Write};

use serde_json::{Value, json};

pub const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#;
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub fn request(id: usize, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

pub fn call(id: usize, tool: &str, arguments: impl std::fmt::Display) -> String {
    let meta = format!(r#"{{"progressToken":{id}}}"#);
    request(
        id,
        "tools/call",
        &format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}"#),
    )
}

pub fn good_call() -> String {
    call(999_999, "echo", json!({"text": "still here"}))
}

pub fn long_nap(id: usize) -> String {
    call(id, "nap", r#"{"ms":3600000}"#)
}

pub fn cancellation(id: usize) -> String {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
        .to_string()
}

pub fn deep_lists() -> String {
    "[".repeat(10_000) + &"]".repeat(10_000)
}

/// The item over and over, with commas between, to about this many bytes.
pub fn repeated(item: &str, bytes: usize) -> String {
    format!("{item},").repeat(bytes / (item.len() + 1)) + item
}

/// 30 MiB of objects that would each take eighty times their text.
pub fn tiny_objects() -> String {
    format!("[{}]", repeated(r#"{"a":0}"#, 30 << 20))
}

/// Replaces each `~` with a byte that UTF-8 never has.
pub fn spoiled(text: &str) -> Vec<u8> {
    text.bytes().map(|byte| if byte == b'~' { 0xff } else { byte }).collect()
}

pub fn write_200_mb(writer: &mut impl Write) -> io::Result<()> {
    let megabyte = vec![b'x'; 1_000_000];
    (0..200).try_for_each(|_| writer.write_all(&megabyte))
}

/// A message, and what its refusal must mention.
pub type Case = (Vec<u8>, &'static [&'static str]);

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\\\""))
}

pub fn malformed() -> Vec<Case> {
    let deep = deep_lists();
    let arguments = format!(r#"{{"lists":{deep}}}"#);
    let deep_objects = r#"{"a":"#.repeat(10_000) + "0" + &"}".repeat(10_000);
    let too_deep: &[&str] = &[r#""id":7"#, "-32700", "nested too deeply"];
    vec![
        (call(7, "count", &arguments).into(), too_deep),
        (call(7, "count", deep_objects).into(), too_deep),
        (call(7, "count", quoted(&arguments)).into(), &[r#""id":7"#, "must be an object"]),
        (call(7, "count", json!({"lists": deep})).into(), &[r#""isError":true"#, "lists"]),
        (deep.into(), &["-32600"]),
        ("[".repeat(10_000).into(), &["-32700"]),
        (spoiled(&call(7, "echo", json!({"text": "~"}))), &[r#""id":7"#, "-32700", "UTF-8"]),
        (spoiled("~~~"), &["-32700", "UTF-8"]),
        (call(7, "echo", r#"{"text":"\ud8zz"}"#).into(), &[r#""id":7"#, "-32700"]),
        (good_call()[..60].into(), &["-32700"]),
        (vec![0; 1000], &["-32700"]),
    ]
}

/// Messages under the size limit that hold millions of values, in each place that keeps values.
pub fn swollen() -> impl Iterator<Item = Case> {
    const REFUSED: &[&str] = &["too many values", "max_message_size"];
    const ANSWERED: &[&str] = &[r#""id":7"#, "too many values", "max_message_size"];
    fn lists(size: usize) -> String {
        format!("[{}]", repeated(r#"{"a":0}"#, size))
    }
    fn members() -> String {
        format!("{{{}}}", repeated(r#""a":0"#, 12 << 20))
    }
    type Build = fn() -> (String, &'static [&'static str]);
    let cases: [Build; 8] = [
        || (call(7, "count", format!(r#"{{"lists":[{}]}}"#, tiny_objects())), ANSWERED),
        || (request(7, "ping", &members()), ANSWERED),
        || (request(7, "ping", &format!(r#"{{"_meta":{}}}"#, members())), ANSWERED),
        || (format!(r#"{{"method":"ping","id":{}}}"#, lists(4 << 20)), REFUSED),
        || (format!("[{}]", repeated("0", 20 << 20)), REFUSED),
        || {
            let arguments = quoted(&format!(r#"{{"lists":[{}]}}"#, lists(4 << 20)));
            (call(7, "count", arguments), &[r#""id":7"#, "must be an object"])
        },
        || {
            let arguments = format!(r#"{{"lists":[{}]}}"#, quoted(&lists(4 << 20)));
            (call(7, "count", arguments), &[r#""isError":true"#])
        },
        || {
            let texts = repeated(&quoted(&lists(4 << 10)), 4 << 20);
            (call(7, "count", format!(r#"{{"lists":[{texts}]}}"#)), &[r#""isError":true"#])
        },
    ];
    cases.into_iter().map(|case| case()).map(|(message, mentions)| (message.into(), mentions))
}

/// Nearly the most that is accepted: 90,000 objects, beside 4 MiB of text that only looks like them.
pub fn heaviest_call() -> String {
    let objects = vec![r#"{"a":0}"#; 90_000].join(",");
    let padding = "{[:,".repeat(1 << 20);
    call(7, "count", format!(r#"{{"lists":[[{objects}],["\"\\\"{padding}\\"]]}}"#))
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text:.600}"))
}
