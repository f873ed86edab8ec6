//! A client that answers questions in the way of its era.

use mcp::{Revision, Server};
use serde_json::{Map, Value, json};

use crate::support::{MODERN, Peer, Transcript};
use crate::{oblige, run};

pub fn everything() -> Value {
    json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}})
}

/// `params` again, with the state of an `input_required` result and an answer to each question.
pub fn retry(mut params: Value, result: &Value, answer: impl Fn(&Value) -> Value) -> Value {
    assert_eq!(result["resultType"], "input_required", "{result}");
    let questions = result["inputRequests"].as_object().unwrap();
    let answers: Map<_, _> = questions.iter().map(|(key, q)| (key.clone(), answer(q))).collect();
    params["inputResponses"] = answers.into();
    params["requestState"] = result["requestState"].clone();
    params
}

/// The keys of the questions in an `input_required` result.
pub fn keys(result: &Value) -> Vec<&str> {
    let questions = result["inputRequests"].as_object();
    questions.unwrap_or_else(|| panic!("no questions: {result}")).keys().map(|k| &**k).collect()
}

pub struct Client {
    pub peer: Peer,
    capabilities: Value,
    /// Every question that `converse` has answered.
    pub asked: Vec<Value>,
}

impl Client {
    pub async fn connect(server: Server, revision: Revision) -> Self {
        Self::declaring(everything(), server, revision).await
    }

    pub async fn declaring(capabilities: Value, server: Server, revision: Revision) -> Self {
        let mut peer = Peer::open(server, revision);
        if revision < MODERN {
            let mut hello = Peer::hello(revision.as_str());
            hello["capabilities"] = capabilities.clone();
            peer.result("initialize", hello).await;
            peer.notify("notifications/initialized", json!({})).await;
        }
        Self { peer, capabilities, asked: Vec::new() }
    }

    pub async fn start(&mut self, method: &str, mut params: Value) -> Value {
        if self.peer.revision >= MODERN {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        self.peer.start(method, params).await
    }

    /// One `tools/call`, in which nothing is answered.
    pub async fn once(&mut self, params: Value) -> Transcript {
        let id = self.start("tools/call", params).await;
        self.peer.finish(&id).await
    }

    /// The result of one `tools/call`.
    pub async fn round(&mut self, params: Value) -> Value {
        self.once(params).await.result().clone()
    }

    pub async fn reply(&mut self, question: &Value, result: Value) {
        self.peer.send(&json!({"jsonrpc": "2.0", "id": question["id"], "result": result})).await;
    }

    /// Makes a request and answers questions until it has its final response.
    pub async fn converse(
        &mut self,
        method: &str,
        params: Value,
        answer: impl Fn(&Value) -> Value,
    ) -> Transcript {
        let mut notifications = Vec::new();
        self.start(method, params.clone()).await;
        while self.asked.len() < 100 {
            let message = self.peer.next().await;
            if let Some(questions) = message["result"]["inputRequests"].as_object() {
                self.asked.extend(questions.values().cloned());
                self.start(method, retry(params.clone(), &message["result"], &answer)).await;
            } else if message.get("method").is_none() {
                return Transcript { notifications, response: message };
            } else if message.get("id").is_some() {
                self.reply(&message, answer(&message)).await;
                self.asked.push(message);
            } else {
                notifications.push(message);
            }
        }
        panic!("the questions never end: {:?}", self.asked.last());
    }

    /// Calls `run` and gives this answer to every question.
    pub async fn run_answering(&mut self, answer: Value) -> Transcript {
        self.converse("tools/call", run(), |_| answer.clone()).await
    }

    /// Calls `run` and obliges.
    pub async fn run(&mut self) -> Transcript {
        self.converse("tools/call", run(), oblige).await
    }
}
