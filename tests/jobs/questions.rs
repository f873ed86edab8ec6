//! A job's questions travel through its waits.

use std::time::Duration;

use mcp::{Context, Revision, Server};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fixtures::*;
use crate::support::{ERAS, LEGACY, MODERN, Peer, assert_mentions};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Name {
    name: String,
}

/// Ask after a while.
#[mcp::tool(job)]
pub async fn ask(after_ms: u64, ctx: Context) -> mcp::Result<String> {
    ctx.remember("work", sleep(Duration::from_millis(after_ms))).await?;
    ctx.info("asking").await;
    let answer = ctx.elicit::<Name>("who", "Who?").await?;
    Ok(answer.accepted().map_or("nobody".into(), |form| form.name))
}

/// A client that shows forms, and a model that follows statuses.
pub struct Host {
    pub peer: Peer,
    /// Every message but the responses.
    pub seen: Vec<Value>,
    pub statuses: usize,
}

impl Host {
    pub async fn connect(server: Server, revision: Revision) -> Self {
        let mut peer = Peer::open(server.tools(mcp::tools![ask]), revision);
        if revision < MODERN {
            let mut hello = Peer::hello(revision.as_str());
            hello["capabilities"] = json!({"elicitation": {}});
            peer.result("initialize", hello).await;
            peer.notify("notifications/initialized", json!({})).await;
        }
        peer.set_log_level("info").await;
        Self { peer, seen: Vec::new(), statuses: 0 }
    }

    /// Gives the final result. The person takes `thinking` over each question.
    pub async fn call(&mut self, after_ms: u64, thinking: Duration) -> Value {
        let answer = json!({"action": "accept", "content": {"name": "tester"}});
        let mut params = json!({"name": "ask", "arguments": {"after_ms": after_ms}});
        self.start(params.clone()).await;
        loop {
            assert!(self.statuses < 2000, "the job never ends");
            let message = self.peer.next().await;
            let result = &message["result"];
            if message["method"] == "elicitation/create" {
                sleep(thinking).await;
                self.peer
                    .send(&json!({"jsonrpc": "2.0", "id": message["id"], "result": answer}))
                    .await;
            }
            if message.get("method").is_some() {
                self.seen.push(message);
            } else if result["resultType"] == "input_required" {
                sleep(thinking).await;
                params["inputResponses"] = json!({"who": answer});
                params["requestState"] = result["requestState"].clone();
                self.start(params.clone()).await;
            } else if let Some(ticket) = ticket_in(result) {
                self.statuses += 1;
                params = json!({"name": "wait_for_job", "arguments": {"job": ticket}});
                self.start(params.clone()).await;
            } else {
                return message;
            }
        }
    }

    async fn start(&mut self, mut params: Value) {
        if self.peer.revision >= MODERN {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                json!({"elicitation": {}});
        }
        self.peer.start("tools/call", params).await;
    }

    fn count(&self, method: &str) -> usize {
        self.seen.iter().filter(|message| message["method"] == method).count()
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_after_the_window_is_put_through_a_wait_which_waits_for_the_person() {
    for revision in ERAS {
        let mut host = Host::connect(server().0, revision).await;
        let response = host.call(15_000, WINDOW * 3).await;
        assert_eq!(response["result"]["content"][0]["text"], "tester");
        assert_eq!(host.count("notifications/message"), 1);
        assert_eq!(host.count("elicitation/create"), usize::from(revision == LEGACY));
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_that_is_open_when_the_window_ends_is_withdrawn_and_asked_again() {
    let mut host = Host::connect(server().0, LEGACY).await;
    let response = host.call(9000, 5 * SECOND).await;
    assert_eq!(response["result"]["content"][0]["text"], "tester");
    assert_eq!((host.count("elicitation/create"), host.count("notifications/cancelled")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn with_a_full_store_questions_stay_in_the_call() {
    for revision in ERAS {
        let mut host = Host::connect(server().0.max_tasks(0), revision).await;
        let response = host.call(15_000, SECOND).await;
        assert_eq!(
            (&response["result"]["content"][0]["text"], host.statuses),
            (&json!("tester"), 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_ask_says_what_holds_the_job_up() {
    let mut peer = Peer::connect(server().0.tools(mcp::tools![ask]), MODERN).await;
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    let params = json!({"name": "ask", "arguments": {"after_ms": 12_000}, "_meta": meta});
    let ticket = ticket(&peer.request("tools/call", params).await);
    let status = wait(&mut peer, &ticket).await.text();
    assert_mentions(&status, &["Still running", "could not be asked", "cancel_job"]);
}
