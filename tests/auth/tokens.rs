//! Which JWTs are accepted.

use std::time::Duration;

use ring::hmac;
use serde_json::json;

use crate::client::Endpoint;
use crate::issuer::{
    KeyServer, SigningKey, base64url, changed, claims, key_set, now, signing_input, trusting,
};
use crate::{ISSUER, RESOURCE, server};

const NOT_SIGNED: &str = "not signed with one of the issuer's keys";

#[tokio::test]
async fn every_supported_algorithm_is_accepted() {
    for algorithm in "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 EdDSA".split(' ') {
        let key = SigningKey::new(algorithm, "a");
        let (endpoint, _keys) = trusting(&[&key.jwk]).await;
        assert_eq!(endpoint.whoami(&key.token()).await.caller()["subject"], "first", "{algorithm}");
    }
}

#[tokio::test]
async fn the_handler_sees_scopes_in_each_usual_shape_and_all_claims() {
    let key = SigningKey::new("ES256", "a");
    let (endpoint, _keys) = trusting(&[&key.jwk]).await;
    for (claim, scopes) in [
        (json!({ "scope": "read  write" }), json!(["read", "write"])),
        (json!({ "scp": "read write" }), json!(["read", "write"])),
        (json!({ "scp": ["read", 7, "write"] }), json!(["read", "write"])),
        (json!({ "scope": "read", "scp": ["write"] }), json!(["read"])),
        (json!({ "scope": true }), json!([])),
        (json!({}), json!([])),
    ] {
        let token = key.token_with(json!({}), changed(claim, json!({ "team": "blue" })));
        let caller = endpoint.whoami(&token).await.caller();
        assert_eq!(caller["scopes"], scopes);
        assert_eq!(caller["claims"]["team"], "blue");
    }
}

#[tokio::test]
async fn wrong_and_missing_claims_are_refused_with_the_reason() {
    let key = SigningKey::new("ES256", "a");
    let (endpoint, keys) = trusting(&[&key.jwk]).await;
    for (changes, reason) in [
        (json!({ "iss": "https://other.example.test" }), "another issuer"),
        (json!({ "iss": format!("{ISSUER}/") }), "another issuer"),
        (json!({ "aud": format!("{RESOURCE}/other") }), "another audience"),
        (json!({ "aud": [] }), "another audience"),
        (json!({ "exp": now() - 120 }), "expired"),
        (json!({ "nbf": now() + 300 }), "not valid yet"),
        (json!({ "nbf": "tomorrow" }), "malformed"),
        (json!({ "exp": "never" }), "needs the claims"),
        (json!({ "iss": null }), "needs the claims"),
        (json!({ "aud": null }), "needs the claims"),
        (json!({ "exp": null }), "needs the claims"),
        (json!({ "sub": null }), "needs the claims"),
        (json!({ "sub": "" }), "no subject"),
    ] {
        endpoint.whoami(&key.token_with(json!({}), changes)).await.assert_invalid(reason);
    }
    assert_eq!(keys.fetches(), 1);
}

#[tokio::test]
async fn audiences_replace_the_resource_url() {
    let key = SigningKey::new("ES256", "a");
    let (default, keys) = trusting(&[&key.jwk]).await;
    let among_others = key.token_with(json!({}), json!({ "aud": ["other", RESOURCE] }));
    default.whoami(&among_others).await.assert_accepted();

    let endpoint = Endpoint::serve(server(keys.auth().audiences(["api://notes"]))).await;
    let token = key.token_with(json!({}), json!({ "aud": "api://notes" }));
    endpoint.whoami(&token).await.assert_accepted();
    endpoint.whoami(&key.token()).await.assert_invalid("another audience");
}

#[tokio::test]
async fn leeway_forgives_a_clock_that_differs() {
    let key = SigningKey::new("ES256", "a");
    let keys = KeyServer::start(key_set(&[&key.jwk])).await;
    let endpoint = Endpoint::serve(server(keys.auth().leeway(Duration::from_secs(600)))).await;
    for changes in [json!({ "exp": now() - 120 }), json!({ "nbf": now() + 300 })] {
        endpoint.whoami(&key.token_with(json!({}), changes)).await.assert_accepted();
    }
}

#[tokio::test]
async fn a_signature_must_be_the_issuers_and_cover_the_claims() {
    let (key, stranger) = (SigningKey::new("ES256", "a"), SigningKey::new("ES256", "a"));
    let (endpoint, _keys) = trusting(&[&key.jwk]).await;
    let token = key.token();
    let (input, signature) = token.rsplit_once('.').unwrap();
    let header = json!({ "alg": "ES256", "kid": "a" });
    let altered = signing_input(&header, &claims(json!({ "sub": "second" })));
    for token in [stranger.token(), format!("{altered}.{signature}"), format!("{input}.")] {
        endpoint.whoami(&token).await.assert_invalid(NOT_SIGNED);
    }
}

#[tokio::test]
async fn a_token_cannot_bring_its_own_key() {
    let (key, stranger) = (SigningKey::new("ES256", "a"), SigningKey::new("ES256", "b"));
    let (endpoint, _keys) = trusting(&[&key.jwk]).await;
    let elsewhere = KeyServer::start(key_set(&[&stranger.jwk])).await;
    let token =
        stranger.token_with(json!({ "jwk": stranger.jwk, "jku": elsewhere.url }), json!({}));
    endpoint.whoami(&token).await.assert_invalid(NOT_SIGNED);
    assert_eq!(elsewhere.fetches(), 0);
}

#[tokio::test]
async fn unsigned_symmetric_and_garbled_tokens_are_refused_without_a_fetch() {
    let secret = b"a secret that the key set gives away";
    let jwk = json!({ "kty": "oct", "kid": "a", "k": base64url(secret) });
    let (endpoint, keys) = trusting(&[&jwk]).await;

    let input = signing_input(&json!({ "alg": "HS256", "kid": "a" }), &claims(json!({})));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), input.as_bytes());
    endpoint.whoami(&format!("{input}.{}", base64url(tag))).await.assert_invalid("algorithm");

    let unsigned = signing_input(&json!({ "alg": "none" }), &claims(json!({}))) + ".";
    for token in [&unsigned, "opaque", "..", "a.b.c", "a.b.c.d.e"] {
        endpoint.whoami(token).await.assert_invalid("not a signed JWT");
    }
    assert_eq!(keys.fetches(), 0);
}

#[tokio::test]
async fn an_unknown_critical_extension_is_refused() {
    let key = SigningKey::new("ES256", "a");
    let (endpoint, _keys) = trusting(&[&key.jwk]).await;
    let token = key.token_with(json!({ "crit": ["later"], "later": "yes" }), json!({}));
    endpoint.whoami(&token).await.assert_invalid("malformed");
}

#[tokio::test]
async fn the_algorithms_can_be_narrowed() {
    let (allowed, other) = (SigningKey::new("EdDSA", "a"), SigningKey::new("ES256", "b"));
    let keys = KeyServer::start(key_set(&[&allowed.jwk, &other.jwk])).await;
    let endpoint = Endpoint::serve(server(keys.auth().algorithms(["EdDSA"]))).await;
    endpoint.whoami(&allowed.token()).await.assert_accepted();
    endpoint.whoami(&other.token()).await.assert_invalid("algorithm");
}

#[tokio::test]
async fn a_key_is_used_only_as_it_declares() {
    let key = SigningKey::new("RS256", "a");
    let fitting = json!({ "alg": "RS256", "use": "sig", "key_ops": ["verify"] });
    let (endpoint, _keys) = trusting(&[&changed(key.jwk.clone(), fitting)]).await;
    endpoint.whoami(&key.token()).await.assert_accepted();

    for declaration in [
        json!({ "alg": "PS256" }),
        json!({ "alg": "RSA-OAEP" }),
        json!({ "use": "enc" }),
        json!({ "key_ops": ["encrypt"] }),
        json!({ "kid": "b" }),
    ] {
        let (endpoint, _keys) = trusting(&[&changed(key.jwk.clone(), declaration)]).await;
        endpoint.whoami(&key.token()).await.assert_invalid(NOT_SIGNED);
    }
}

#[tokio::test]
async fn unusable_keys_do_not_hide_a_good_one_from_a_token_without_key_id() {
    for algorithm in ["EdDSA", "ES256", "RS256"] {
        let key = SigningKey::new(algorithm, "a");
        let (endpoint, _keys) = trusting(&[
            &json!("no key"),
            &json!({ "kty": "future" }),
            &json!({ "kty": "OKP", "crv": "Ed25519", "x": "AAAA" }),
            &json!({ "kty": "EC", "crv": "P-256", "x": "AAAA", "y": "" }),
            &json!({ "kty": "RSA", "n": "", "e": "" }),
            &json!({ "kty": "RSA", "n": base64url([0xff; 256]), "e": "" }),
            &SigningKey::new("ES256", "b").jwk,
            &key.jwk,
        ])
        .await;
        endpoint.whoami(&key.token_with(json!({ "kid": null }), json!({}))).await.assert_accepted();
    }
}
