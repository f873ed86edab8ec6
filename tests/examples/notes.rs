use serde_json::{Value, json};

use crate::support::{ERAS, LEGACY, MODERN, Peer, assert_mentions};
use crate::{folder_with, start, utf16};

async fn read(peer: &mut Peer, uri: &str) -> Value {
    let transcript = peer.request("resources/read", json!({"uri": uri})).await;
    transcript.result()["contents"][0].clone()
}

/// The params of the next notification with this method.
async fn next_of(peer: &mut Peer, method: &str) -> Value {
    loop {
        let message = peer.next().await;
        if message["method"] == method {
            return message["params"].clone();
        }
    }
}

#[tokio::test]
async fn a_note_is_written_read_found_and_deleted() {
    for revision in ERAS {
        let folder = folder_with(&[("wide.md", &utf16("Marée basse")), ("other.txt", b"haute")]);
        let (mut peer, _child) = start("notes", &[folder.path()], revision).await;
        let (name, uri) = ("50% marée?", "notes://note/50%25%20mar%C3%A9e%3F");

        let written = peer.call("write_note", json!({"name": name, "text": "Marée haute"})).await;
        assert_eq!(written.result()["content"][0]["uri"], uri);
        assert_eq!(written.params_of("notes/saved"), [&json!({"name": name, "words": 2})]);
        assert_mentions(written.log_lines().last().unwrap(), &["Wrote 50% marée?.md"]);

        assert_eq!(read(&mut peer, uri).await["text"], "Marée haute");
        assert_eq!(read(&mut peer, "notes://note/wide").await["text"], "Marée basse");
        let index = read(&mut peer, "notes://index").await;
        assert_eq!(index["text"], json!({"notes": [name, "wide"]}).to_string());
        let found = peer.call("search_notes", json!({"query": "MARE\u{301}E\u{a0}HAUTE"})).await;
        assert_eq!(found.result()["structuredContent"], json!({"result": [name]}));

        assert!(!peer.call("delete_note", json!({"name": name})).await.is_error());
        let gone = peer.request("resources/read", json!({"uri": uri})).await;
        assert_eq!(gone.code(), if revision == MODERN { -32602 } else { -32002 });
    }
}

#[cfg(unix)]
#[tokio::test]
async fn nothing_outside_the_folder_is_read_or_changed() {
    let home = folder_with(&[("private.md", b"secret"), ("notes/attachments/map", b"bay")]);
    let (private, notes) = (home.path().join("private.md"), home.path().join("notes"));
    std::os::unix::fs::symlink(&private, notes.join("link.md")).unwrap();
    std::os::unix::fs::symlink("../..", notes.join("attachments/up")).unwrap();
    let (mut peer, _child) = start("notes", &[&notes], MODERN).await;

    assert_eq!(read(&mut peer, "notes://attachment/map").await["blob"], "YmF5");
    for path in [
        "note/link",
        "note/..%2Fprivate",
        "attachment/../../private.md",
        "attachment/up/private.md",
    ] {
        let refused =
            peer.request("resources/read", json!({"uri": format!("notes://{path}")})).await;
        assert!(refused.response.get("error").is_some(), "{refused:?}");
    }
    let found = peer.call("search_notes", json!({"query": "secret"})).await;
    assert_eq!(found.result()["structuredContent"], json!({"result": []}));

    for name in ["../private", home.path().join("private").to_str().unwrap()] {
        let written = peer.call("write_note", json!({"name": name, "text": "changed"})).await;
        assert_mentions(&written.failure(), &["slash"]);
        assert!(peer.call("delete_note", json!({"name": name})).await.is_error());
    }
    // This replaces the link, not what it points to.
    assert!(!peer.call("write_note", json!({"name": "link", "text": "changed"})).await.is_error());
    assert_eq!(std::fs::read_to_string(private).unwrap(), "secret");
}

#[tokio::test]
async fn a_legacy_client_hears_of_start_up_of_edits_and_of_new_tools() {
    let folder = folder_with(&[("tides.md", b"High tide")]);
    let (mut peer, _child) = start("notes", &[folder.path()], LEGACY).await;
    let opened = next_of(&mut peer, "notifications/message").await;
    assert_eq!(opened["data"], json!({"event": "opened", "notes": 1}));

    peer.result("resources/subscribe", json!({"uri": "notes://note/tides"})).await;
    peer.notify("notes/edited", json!({"name": "tides"})).await;
    let updated = next_of(&mut peer, "notifications/resources/updated").await;
    assert_eq!(updated["uri"], "notes://note/tides");

    let write = json!({"name": "write_note", "arguments": {"name": "moon", "text": "Full"}});
    peer.result("tools/call", write).await;
    next_of(&mut peer, "notifications/resources/list_changed").await;

    let pin = json!({"name": "searches_pin", "arguments": {"label": "high", "query": "high"}});
    peer.result("tools/call", pin).await;
    next_of(&mut peer, "notifications/tools/list_changed").await;
    assert_eq!(peer.call("pinned_high", json!({})).await.text(), "tides");
    assert!(!peer.call("searches_unpin", json!({"label": "high"})).await.is_error());
    assert_eq!(peer.call("pinned_high", json!({})).await.code(), -32602);
}
