//! Whom a cached result may serve.

use std::sync::{Arc, Mutex};

use mcp::{Cache, Change, Client, ClientBuilder, Context, Server};

use crate::site::Site;
use crate::{MODERN, at, readable_tokens, recorder, soon, subject};

/// Who is reading.
#[mcp::resource("tides://mine", ttl = "1h")]
fn mine(ctx: Context) -> String {
    subject(&ctx)
}

/// Who read first.
#[mcp::resource("tides://ours", ttl = "1h", public)]
fn ours(ctx: Context) -> String {
    subject(&ctx)
}

fn server() -> Server {
    Server::new("tides", "1").resources(mcp::resources![mine, ours]).auth(readable_tokens())
}

fn sharing(cache: &Cache, token: &str) -> ClientBuilder {
    at(MODERN).cache(cache.clone()).bearer_token(token)
}

async fn read(client: &Client, name: &str) -> String {
    client.read(format!("tides://{name}").as_str()).await.unwrap()[0].as_text().unwrap().into()
}

#[tokio::test]
async fn a_private_result_never_crosses_tokens_and_a_public_one_does() {
    let (site, cache) = (Site::serve(server()).await, Cache::new());
    let ada = site.connect(sharing(&cache, "user.ada")).await;
    let bo = site.connect(sharing(&cache, "user.bo")).await;
    let ada_again = site.connect(sharing(&cache, "user.ada")).await;
    for (client, name) in [(&ada, "ada"), (&bo, "bo"), (&ada_again, "ada"), (&bo, "bo")] {
        assert_eq!(read(client, "mine").await, name);
    }
    assert_eq!((cache.hits(), cache.misses()), (2, 2));
    assert_eq!([read(&bo, "ours").await, read(&ada, "ours").await], ["bo", "bo"]);
    assert_eq!((cache.hits(), cache.misses(), site.seen("resources/read").len()), (3, 3, 3));
}

#[tokio::test]
async fn extra_headers_are_part_of_who_is_asking_whatever_their_order() {
    let (site, cache) = (Site::serve(server()).await, Cache::new());
    let base = || sharing(&cache, "user.ada");
    for (builder, fetches) in [
        (base(), 1),
        (base().header("x-tenant", "a").header("x-zone", "1"), 2),
        (base().header("X-Zone", "1").header("x-tenant", "a"), 2),
        (base().header("x-tenant", "b").header("x-zone", "1"), 3),
    ] {
        read(&site.connect(builder).await, "mine").await;
        assert_eq!(site.seen("resources/read").len(), fetches);
    }
}

#[tokio::test]
async fn not_even_a_public_result_crosses_servers() {
    let cache = Cache::new();
    for name in ["ada", "bo"] {
        let client =
            Site::serve(server()).await.connect(sharing(&cache, &format!("user.{name}"))).await;
        assert_eq!(read(&client, "ours").await, name);
    }
}

/// A client whose token is in the slot, and is `user.cy` after a challenge.
async fn changing(site: &Site) -> (Client, Arc<Mutex<&'static str>>) {
    let slot = Arc::new(Mutex::new("user.ada"));
    let kept = slot.clone();
    let builder = at(MODERN).token_provider(move |request| {
        let token = if request.challenge().is_some() { "user.cy" } else { *kept.lock().unwrap() };
        std::future::ready(Ok(token.into()))
    });
    (site.connect(builder).await, slot)
}

#[tokio::test]
async fn a_token_that_changes_in_mid_life_leaves_the_private_results_behind() {
    let site = Site::serve(server()).await;
    let (client, token) = changing(&site).await;
    assert_eq!([read(&client, "mine").await, read(&client, "ours").await], ["ada", "ada"]);
    *token.lock().unwrap() = "user.bo";
    assert_eq!([read(&client, "mine").await, read(&client, "ours").await], ["bo", "ada"]);
    *token.lock().unwrap() = "user.ada";
    assert_eq!(read(&client, "mine").await, "ada");
    assert_eq!(site.seen("resources/read").len(), 3);
}

#[tokio::test]
async fn a_result_belongs_to_the_token_that_fetched_it_and_not_to_the_refused_one() {
    let site = Site::serve(server()).await;
    let (client, token) = changing(&site).await;
    read(&client, "mine").await;
    *token.lock().unwrap() = "expired";
    assert_eq!([read(&client, "mine").await, read(&client, "mine").await], ["cy", "cy"]);
    assert_eq!(client.cache().hits(), 0);
    *token.lock().unwrap() = "user.cy";
    assert_eq!((read(&client, "mine").await, client.cache().hits()), ("cy".into(), 1));
}

#[tokio::test]
async fn e05_a_cut_listen_stream_empties_the_cache_and_is_opened_again() {
    let server = server();
    let (handle, site) = (server.handle(), Site::serve(server).await);
    let (record, mut changes) = recorder();
    let client = site.connect(sharing(&Cache::new(), "user.ada").on_change(record)).await;
    client.subscribe("tides://mine").await.unwrap();
    let mut fetches_after_change = async || {
        while soon(changes.recv()).await != Some(Change::Resource("tides://mine".into())) {}
        read(&client, "mine").await;
        read(&client, "mine").await;
        site.seen("resources/read").len()
    };
    read(&client, "mine").await;
    site.cut_streams();
    assert_eq!(fetches_after_change().await, 2);
    handle.resource_updated("tides://mine");
    assert_eq!(fetches_after_change().await, 3);
}
