//! The form that a type gives, and the checks on what comes back.

use std::collections::HashMap;
use std::fmt::Debug;

use mcp::{Revision, Server};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::client::{Client, everything};
use crate::support::{ERAS, MODERN, Peer, assert_mentions};
use crate::web::PATIENCE;
use crate::{INVALID_PARAMS, accept, run, serving};

#[derive(Debug, Deserialize, JsonSchema)]
enum Extra {
    Cot,
    Dinner,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "read through Debug")]
struct Booking {
    /// Where to write.
    #[schemars(title = "Address", email, pattern("@"))]
    email: String,
    #[schemars(range(min = 1, max = 9))]
    guests: u8,
    gift: Option<Extra>,
    #[serde(default)]
    extras: Vec<Extra>,
    #[serde(default)]
    smoking: bool,
}

fn asking_for<T: DeserializeOwned + JsonSchema + Debug>() -> Server {
    serving(|ctx| async move { Ok(format!("{:?}", ctx.elicit::<T>("form", "Fill").await?)) })
}

#[tokio::test]
async fn a_struct_becomes_a_flat_form() {
    for revision in ERAS {
        let mut client = Client::connect(asking_for::<Booking>(), revision).await;
        let content = json!({"email": "a@example.test", "guests": "2", "extras": ["Cot"]});
        assert_eq!(
            client.run_answering(accept(content)).await.text(),
            r#"Accepted(Booking { email: "a@example.test", guests: 2, gift: None, extras: [Cot], smoking: false })"#
        );
        let choice = json!({"type": "string", "enum": ["Cot", "Dinner"]});
        let fields = json!({
            "email": {"type": "string", "title": "Address", "description": "Where to write.", "format": "email"},
            "guests": {"type": "integer", "minimum": 1, "maximum": 9},
            "gift": choice,
            "extras": {"type": "array", "items": choice},
            "smoking": {"type": "boolean", "default": false},
        });
        assert_eq!(
            client.asked[0]["params"]["requestedSchema"],
            json!({"type": "object", "properties": fields, "required": ["email", "guests"]})
        );
    }
}

#[tokio::test]
async fn an_answer_that_does_not_fit_never_reaches_the_handler() {
    for revision in ERAS {
        let mut client = Client::connect(asking_for::<Booking>(), revision).await;
        let content = json!({"email": "nowhere", "guests": 10, "gift": "Pony"});
        let refused = client.run_answering(accept(content)).await;
        assert_eq!(refused.code(), INVALID_PARAMS);
        assert_mentions(&refused.error().to_string(), &["`form`", "email", "guests", "gift"]);
        assert_eq!(client.run_answering(json!({"action": "accept"})).await.code(), INVALID_PARAMS);
    }
}

#[tokio::test]
async fn a_struct_without_fields_is_a_plain_confirmation() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Confirm {}
    let mut client = Client::connect(asking_for::<Confirm>(), MODERN).await;
    assert_eq!(client.run_answering(json!({"action": "accept"})).await.text(), "Accepted(Confirm)");
}

#[tokio::test]
async fn a_type_that_no_form_expresses_is_a_clear_error() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "never made")]
    struct Trip {
        title: String,
        stay: Booking,
        stops: Vec<String>,
    }
    for (server, parts) in [
        (asking_for::<Trip>(), ["`Trip` cannot be a form", "hold `stay`, `stops`;"]),
        (asking_for::<bool>(), ["cannot be a form", "struct with named fields"]),
        (asking_for::<HashMap<String, u8>>(), ["cannot be a form", "struct with named fields"]),
    ] {
        assert_mentions(&Client::connect(server, MODERN).await.run().await.failure(), &parts);
    }
}

#[tokio::test]
async fn the_first_revision_with_forms_gets_no_lists_and_fewer_defaults() {
    #[derive(Debug, Default, Deserialize, JsonSchema)]
    #[serde(default)]
    struct Options {
        copies: f64,
        colour: bool,
    }
    let mut client = Client::connect(asking_for::<Options>(), Revision::V2025_06_18).await;
    assert_mentions(&client.run_answering(accept(json!({}))).await.text(), &["copies: 0.0"]);
    let fields =
        json!({"copies": {"type": "number"}, "colour": {"type": "boolean", "default": false}});
    assert_eq!(client.asked[0]["params"]["requestedSchema"]["properties"], fields);

    let mut client = Client::connect(asking_for::<Booking>(), Revision::V2025_06_18).await;
    assert_mentions(&client.run().await.failure(), &["`extras`", "2025-11-25"]);
}

#[tokio::test]
async fn a_supplied_schema_is_sent_untouched_and_enforced() {
    let schema = || {
        let size = json!({"type": "string", "oneOf": [{"const": "s", "title": "Small"}]});
        json!({"type": "object", "properties": {"size": size}})
    };
    for revision in ERAS {
        let server = serving(move |ctx| async move {
            Ok(json!(ctx.elicit_schema("size", "Size?", schema()).await?.accepted()).to_string())
        });
        let mut client = Client::connect(server, revision).await;
        let small = json!({"size": "s"});
        assert_eq!(client.run_answering(accept(small.clone())).await.json(), small);
        assert_eq!(client.asked[0]["params"]["requestedSchema"], schema());
        assert_eq!(client.run_answering(accept(json!({"size": "l"}))).await.code(), INVALID_PARAMS);
    }
}

#[tokio::test]
async fn required_fields_come_first_as_declared() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "never made")]
    struct Address {
        street: String,
        apartment: Option<String>,
        city: String,
    }
    for revision in ERAS {
        // Parsing would lose the order, so this test reads the bytes.
        let (writer, input) = tokio::io::duplex(4096);
        let (output, reader) = tokio::io::duplex(4096);
        tokio::spawn(asking_for::<Address>().serve_io(input, output));
        let mut peer = Peer::over(tokio::io::empty(), writer, revision);
        let mut params = run();
        if revision == MODERN {
            params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": everything()});
        } else {
            let mut hello = Peer::hello(revision.as_str());
            hello["capabilities"] = everything();
            peer.start("initialize", hello).await;
        }
        peer.start("tools/call", params).await;
        let (mut lines, mut line) = (BufReader::new(reader).lines(), String::new());
        while !line.contains("requestedSchema") {
            line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        }
        let places = ["street", "city", "apartment"].map(|field| line.find(field).unwrap());
        assert!(places.is_sorted(), "{line}");
    }
}

#[tokio::test]
async fn an_answer_keeps_its_meaning_as_arguments_do() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "read through Debug")]
    struct Visit {
        #[serde(alias = "people")]
        guests: Option<u8>,
        gift: Option<Extra>,
        host: Option<std::net::IpAddr>,
        note: Option<String>,
    }
    for revision in ERAS {
        let answer = async |content| {
            let mut client = Client::connect(asking_for::<Visit>(), revision).await;
            client.run_answering(accept(content)).await
        };
        assert_eq!(
            answer(json!({"guests": "", "gift": "", "host": "", "note": ""})).await.text(),
            r#"Accepted(Visit { guests: None, gift: None, host: None, note: Some("") })"#
        );
        assert_mentions(&answer(json!({"people": "2"})).await.text(), &["guests: Some(2)"]);
        let refused = answer(json!({"host": "oops"})).await;
        assert_mentions(&refused.error().to_string(), &["host: expected", "192.0.2.1", "oops"]);
    }
}

#[tokio::test]
async fn a_supplied_form_drops_blanks_and_is_held_to_the_limits_of_a_schema() {
    let asking = |schema: serde_json::Value| {
        serving(move |ctx| {
            let schema = schema.clone();
            async move { Ok(format!("{:?}", ctx.elicit_schema("form", "Fill", schema).await?)) }
        })
    };
    let fields = json!({"n": {"type": "number"}, "on": {"type": "string", "format": "date"}});
    let mut client =
        Client::connect(asking(json!({"type": "object", "properties": fields})), MODERN).await;
    let answered = client.run_answering(accept(json!({"n": "", "on": ""}))).await;
    assert_eq!(answered.text(), "Accepted(Object {})");

    let fields = json!({"code": {"type": "string", "pattern": "(a{999}){999}"}});
    let mut client =
        Client::connect(asking(json!({"type": "object", "properties": fields})), MODERN).await;
    assert_mentions(&client.run_answering(accept(json!({}))).await.failure(), &["limit"]);
}
