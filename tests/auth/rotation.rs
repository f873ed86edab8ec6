//! When keys are fetched, and what happens when that fails.

use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, JoinSet};

use crate::client::{Endpoint, Reply};
use crate::issuer::{Answer, KeyServer, SigningKey, key_set, trusting};
use crate::{ISSUER, RESOURCE, server, skip};

const INTERVAL: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(5 * 60);
const HOUR: Duration = Duration::from_secs(60 * 60);

fn in_background(endpoint: Endpoint, key: &SigningKey) -> JoinHandle<Reply> {
    let token = key.token();
    tokio::spawn(async move { endpoint.whoami(&token).await })
}

#[tokio::test]
async fn a_new_key_is_fetched_and_the_one_it_replaces_is_dropped() {
    for new_id in ["b", "a"] {
        let (old, new) = (SigningKey::new("ES256", "a"), SigningKey::new("ES256", new_id));
        let (endpoint, keys) = trusting(&[&old.jwk]).await;
        endpoint.whoami(&old.token()).await.assert_accepted();
        keys.answer(key_set(&[&new.jwk]));
        skip(INTERVAL).await;
        endpoint.whoami(&old.token()).await.assert_accepted();
        assert_eq!(keys.fetches(), 1);

        endpoint.whoami(&new.token()).await.assert_accepted();
        endpoint.whoami(&old.token()).await.assert_invalid("not signed");
        assert_eq!(keys.fetches(), 2);
    }
}

#[tokio::test]
async fn a_withdrawn_key_is_trusted_only_for_the_key_lifetime() {
    let key = SigningKey::new("ES256", "a");
    let keys = KeyServer::start(key_set(&[&key.jwk])).await;
    let endpoint = Endpoint::serve(server(keys.auth().key_lifetime(HOUR))).await;
    endpoint.whoami(&key.token()).await.assert_accepted();
    keys.answer(key_set(&[]));
    skip(HOUR - LIFETIME).await;
    endpoint.whoami(&key.token()).await.assert_accepted();
    skip(LIFETIME).await;
    endpoint.whoami(&key.token()).await.assert_invalid("not signed");
}

#[tokio::test]
async fn unknown_keys_cause_one_fetch_in_each_interval() {
    let keys = KeyServer::start(key_set(&[&SigningKey::new("ES256", "a").jwk])).await;
    let endpoint = Endpoint::serve(server(keys.auth().key_refetch_interval(LIFETIME))).await;
    for fetches in 1..=2 {
        for id in 0..4 {
            let token = SigningKey::new("ES256", &id.to_string()).token();
            endpoint.whoami(&token).await.assert_invalid("not signed");
            skip(INTERVAL).await;
        }
        assert_eq!(keys.fetches(), fetches);
        skip(LIFETIME).await;
    }
}

#[tokio::test]
async fn requests_that_arrive_together_share_one_fetch() {
    let key = SigningKey::new("ES256", "a");
    let keys = KeyServer::start(Answer::Withheld).await;
    let endpoint = Endpoint::serve(server(keys.auth().key_refetch_interval(Duration::ZERO))).await;
    let requests: JoinSet<_> = (0..8).map(|_| in_background(endpoint, &key)).collect();
    keys.until_fetches(1).await;
    keys.answer(key_set(&[&key.jwk]));
    for reply in requests.join_all().await {
        reply.unwrap().assert_accepted();
    }
    assert_eq!(keys.fetches(), 1);
}

#[tokio::test]
async fn a_fetch_outlives_the_client_that_caused_it() {
    let key = SigningKey::new("ES256", "a");
    let keys = KeyServer::start(Answer::Withheld).await;
    let endpoint = Endpoint::serve(server(keys.auth())).await;
    let impatient = in_background(endpoint, &key);
    keys.until_fetches(1).await;
    impatient.abort();
    // These round trips give the server the time to notice the closed connection.
    for _ in 0..3 {
        endpoint.whoami("opaque").await.assert_invalid("not a signed JWT");
    }
    keys.answer(key_set(&[&key.jwk]));
    endpoint.whoami(&key.token()).await.assert_accepted();
    assert_eq!(keys.fetches(), 1);
}

#[tokio::test]
async fn without_keys_the_answer_is_503_until_a_later_fetch_succeeds() {
    let key = SigningKey::new("ES256", "a");
    let elsewhere = KeyServer::start(key_set(&[&key.jwk])).await;
    let oversized = json!({ "keys": [key.jwk], "padding": " ".repeat(1024 * 1024) });
    for answer in [
        Answer::Failure,
        Answer::Document("<html>".into()),
        Answer::Document("[]".into()),
        Answer::Document(oversized.to_string()),
        Answer::Redirect(elsewhere.url.clone()),
        key_set(&[&key.jwk; 65]),
    ] {
        let keys = KeyServer::start(answer).await;
        let endpoint = Endpoint::serve(server(keys.auth())).await;
        endpoint.whoami(&key.token()).await.assert_unavailable();
        keys.answer(key_set(&[&key.jwk]));
        endpoint.whoami(&key.token()).await.assert_unavailable();
        skip(INTERVAL).await;
        endpoint.whoami(&key.token()).await.assert_accepted();
        assert_eq!(keys.fetches(), 2);
    }
}

#[tokio::test]
async fn an_https_url_is_never_fetched_in_plain_text() {
    let key = SigningKey::new("ES256", "a");
    let keys = KeyServer::start(key_set(&[&key.jwk])).await;
    let auth = mcp::Auth::jwt(RESOURCE, ISSUER, keys.url.replace("http:", "https:"));
    Endpoint::serve(server(auth)).await.whoami(&key.token()).await.assert_unavailable();
    assert_eq!(keys.fetches(), 0);
}

#[tokio::test]
async fn a_silent_key_server_is_given_up_on() {
    let keys = KeyServer::start(Answer::Withheld).await;
    let endpoint = Endpoint::serve(server(keys.auth())).await;
    let request = in_background(endpoint, &SigningKey::new("ES256", "a"));
    keys.until_fetches(1).await;
    skip(Duration::from_secs(10)).await;
    request.await.unwrap().assert_unavailable();
}

#[tokio::test]
async fn known_keys_outlast_an_outage_of_an_hour_but_no_more() {
    let (key, unknown) = (SigningKey::new("ES256", "a"), SigningKey::new("ES256", "b"));
    let (endpoint, keys) = trusting(&[&key.jwk]).await;
    endpoint.whoami(&key.token()).await.assert_accepted();
    keys.answer(Answer::Failure);
    skip(LIFETIME).await;
    endpoint.whoami(&key.token()).await.assert_accepted();
    endpoint.whoami(&unknown.token()).await.assert_unavailable();
    assert_eq!(keys.fetches(), 2);
    skip(HOUR).await;
    endpoint.whoami(&key.token()).await.assert_unavailable();
}

#[tokio::test]
async fn in_an_outage_known_keys_do_not_wait_for_the_next_attempt() {
    let (old, new) = (SigningKey::new("ES256", "a"), SigningKey::new("ES256", "b"));
    let (endpoint, keys) = trusting(&[&old.jwk]).await;
    endpoint.whoami(&old.token()).await.assert_accepted();
    keys.answer(Answer::Failure);
    skip(LIFETIME).await;
    endpoint.whoami(&old.token()).await.assert_accepted();

    keys.answer(Answer::Withheld);
    skip(INTERVAL).await;
    endpoint.whoami(&old.token()).await.assert_accepted();
    keys.until_fetches(3).await;
    keys.answer(key_set(&[&new.jwk]));
    endpoint.whoami(&new.token()).await.assert_accepted();
    endpoint.whoami(&old.token()).await.assert_invalid("not signed");
    assert_eq!(keys.fetches(), 3);
}
