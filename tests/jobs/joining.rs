//! `job(join)`.

use serde_json::json;
use tokio::time::sleep;

use crate::callers::{caller, with_callers};
use crate::fixtures::*;
use crate::support::{ERAS, LEGACY, MODERN, Peer};
use crate::web::Endpoint;

#[tokio::test(start_paused = true)]
async fn a_retry_joins_the_running_job_and_gets_its_result() {
    for revision in ERAS {
        let (server, runs) = server();
        let mut peer = Peer::connect(server, revision).await;
        start(&mut peer, "hash_once", 25).await;
        // It is the same call once its arguments are repaired.
        let same = json!({"files": "25", "wait_for_previous": true});
        ticket(&peer.call("hash_once", same.clone()).await);
        let last = peer.call("hash_once", same).await;
        let result = json!({"result": [25], "_warnings": ["Skipped a.bin: it is not text."]});
        assert_eq!((&last.result()["structuredContent"], runs.counts()), (&result, (1, 0)));
        assert_eq!(last.result()["content"].as_array().unwrap().len(), 2);

        start(&mut peer, "hash_once", 25).await;
        start(&mut peer, "hash_once", 26).await;
        assert_eq!(runs.counts(), (3, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_within_its_window_can_be_joined() {
    let (server, runs) = server();
    let client = Endpoint::in_process(server).connect(LEGACY).await;
    let call = || client.call("hash_once", json!({"files": 2}));
    let (first, second) = tokio::join!(call(), async {
        sleep(SECOND / 2).await;
        call().await
    });
    let first = client.call("wait_for_job", json!({"job": ticket(&first)})).await;
    assert_eq!([first.json(), second.json()], [json!({"result": [2]}), json!({"result": [2]})]);
    assert_eq!(runs.counts(), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_job_is_not_joined_and_a_plain_job_never_is() {
    let (server, runs) = server();
    let mut peer = Peer::connect(server, MODERN).await;
    let ticket = start(&mut peer, "hash_once", 99).await;
    peer.call("cancel_job", json!({"job": ticket})).await;
    for tool in ["hash_once", "hash", "hash"] {
        start(&mut peer, tool, 99).await;
    }
    assert_eq!(runs.counts(), (4, 3));
}

#[tokio::test(start_paused = true)]
async fn only_a_caller_who_is_known_joins_and_only_their_own_job() {
    let arguments = json!({"files": 999});
    let (named, runs) = server();
    let endpoint = with_callers(named);
    for (name, begun) in [("owner", 1), ("stranger", 2), ("owner", 2)] {
        ticket(&caller(&endpoint, name).call("hash_once", arguments.clone()).await);
        assert_eq!(runs.counts().0, begun);
    }
    let (open, runs) = server();
    let endpoint = Endpoint::in_process(open);
    let (unknown, session) = (endpoint.client(MODERN), endpoint.connect(LEGACY).await);
    let other = endpoint.connect(LEGACY).await;
    for (client, begun) in [(&unknown, 1), (&unknown, 2), (&session, 3), (&session, 3), (&other, 4)]
    {
        ticket(&client.call("hash_once", arguments.clone()).await);
        assert_eq!(runs.counts().0, begun);
    }
}
