//! How `key=value` is read.

use serde_json::json;

use crate::process::{Ran, fixture, run};

async fn echo(words: &[&str]) -> Ran {
    run(fixture(&["call", "echo"]).args(words)).await
}

#[tokio::test]
async fn each_value_gets_the_type_of_its_property() {
    let words = ["text=007", "count=7", "flag=true", "speed=fast", r#"sizes={"a":1.5}"#];
    assert_eq!(echo(&words).await.json(), json!(["007", 7, true, null, "fast", {"a": 1.5}, null]));
    for text in ["", "null", "[1]", "\"quoted\"", "a=b:=c"] {
        assert_eq!(echo(&[&format!("text={text}")]).await.json()[0], text);
    }
}

#[tokio::test]
async fn a_list_is_json_or_a_repeated_key() {
    assert_eq!(echo(&["text=", "ids=-4"]).await.json()[3], json!([-4]));
    assert_eq!(echo(&["text=", "ids=[]"]).await.json()[3], json!([]));
    assert_eq!(echo(&["ids=1", "text=", "ids=[2,3]"]).await.json()[3], json!([1, 2, 3]));
}

#[tokio::test]
async fn without_a_type_json_is_json_and_the_rest_is_text() {
    assert_eq!(echo(&["text=", "anything=[7]"]).await.json()[6], json!([7]));
    assert_eq!(echo(&["text=", "anything=seven"]).await.json()[6], "seven");
    assert_eq!(echo(&["text=", "anything:=\"7\""]).await.json()[6], "7");
}

#[tokio::test]
async fn references_and_unions_are_followed() {
    for (tool, word, sent) in [
        ("referring", "x=7", json!(7)),
        ("listed", "x=null", json!(null)),
        ("nullable", "x=false", json!(false)),
        ("constant", "x=2", json!(2)),
    ] {
        let call = |word| async move {
            run(fixture(&["call", tool, word]).env("FIXTURE", "awkward")).await
        };
        assert_eq!(call(word).await.json()["x"], sent);
        call("x=word").await.assert_failed(2, "x: expected");
    }
}

#[tokio::test]
async fn a_slip_is_refused_before_the_call() {
    echo(&["count=1.5"]).await.assert_failed(2, "count: expected integer, got \"1.5\"");
    echo(&["ids=one"]).await.assert_failed(2, "ids: expected list of integer");
    echo(&["dry_run=true"]).await.assert_failed(2, "no such argument; the tool takes anything,");
    echo(&["text=a", "text=b"]).await.assert_failed(2, "given twice");
    echo(&["text"]).await.assert_failed(2, "KEY=VALUE");
    echo(&["text:={"]).await.assert_failed(2, "no JSON");
}

#[tokio::test]
async fn bounds_and_required_arguments_are_left_to_the_server() {
    let ran = echo(&["count=10"]).await;
    ran.assert_failed(1, "at most 9");
    ran.assert_failed(1, "text");
}
