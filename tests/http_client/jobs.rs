//! A job whose waits fail on the way.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mcp::Server;

use crate::site::{Site, events, status};
use crate::{ERAS, at, drain, job_server, recorder, soon};

fn server() -> Server {
    Server::new("slow", "1").tools(job_server::tools())
}

#[tokio::test]
async fn a_wait_that_is_cut_or_meets_a_bad_gateway_is_sent_again() {
    for era in ERAS {
        let (site, waits) = (Site::serve(server()).await, AtomicU32::new(0));
        let client = site.connect(at(era)).await;
        site.intercept(move |seen| {
            let is_wait = seen.body["params"]["name"] == "wait_for_job";
            match is_wait.then(|| waits.fetch_add(1, Relaxed))? {
                0 => Some(events("")),
                2 => Some(status(502, "")),
                _ => None,
            }
        });
        let (record, mut steps) = recorder();
        let call = client.call("reindex", ()).on_progress(move |p| record(p.done()));
        assert_eq!(soon(call.into_future()).await.unwrap().text(), "[1,2]");
        assert_eq!(drain(&mut steps), [1.0, 2.0, 3.0]);
        assert_eq!(site.seen("tools/call").len(), 5);
    }
}

#[tokio::test]
async fn a_wait_that_a_full_server_refuses_is_sent_again() {
    let site = Site::serve(server().max_in_flight(1)).await;
    let (record, mut logs) = recorder();
    let client = site.connect(at(crate::LEGACY).on_log(record)).await;
    let blocking = tokio::spawn(client.resume("job_endless-2").into_future());
    soon(logs.recv()).await;
    let refused = tokio::spawn(client.resume("job_a-2").into_future());
    site.wait_for(3, "tools/call").await;
    blocking.abort();
    assert_eq!(soon(refused).await.unwrap().unwrap().text(), "[1,2]");
}
