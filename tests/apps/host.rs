//! A client that declares what a test tells it to.

use mcp::{Revision, Server};
use serde_json::{Value, json};

use crate::support::{LEGACY, MODERN, Peer, Transcript};

pub const HTML: &str = "text/html;profile=mcp-app";

pub fn showing_apps() -> Value {
    json!({"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": [HTML]}}})
}

pub struct Host {
    pub peer: Peer,
    capabilities: Value,
}

impl Host {
    pub async fn connect(server: Server, revision: Revision, capabilities: Value) -> Self {
        // The schemas of the oldest revisions lack the `_meta` that apps need in them too.
        let mut peer = Peer::open(server, revision.max(LEGACY));
        if revision < MODERN {
            let mut hello = Peer::hello(revision.as_str());
            hello["capabilities"] = capabilities.clone();
            peer.result("initialize", hello).await;
            peer.notify("notifications/initialized", json!({})).await;
        }
        Self { peer, capabilities }
    }

    pub async fn start(&mut self, method: &str, mut params: Value) -> Value {
        if self.peer.revision >= MODERN {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        self.peer.start(method, params).await
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Transcript {
        let id = self.start(method, params).await;
        self.peer.finish(&id).await
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Transcript {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    pub async fn list(&mut self, what: &str) -> Vec<Value> {
        let list = self.request(&format!("{what}/list"), json!({})).await;
        list.result()[what].as_array().unwrap().clone()
    }

    pub async fn names(&mut self, what: &str) -> Vec<String> {
        self.list(what).await.iter().map(|item| item["name"].as_str().unwrap().into()).collect()
    }

    /// The contents of the app that a tool names.
    pub async fn app_of(&mut self, tool: &str) -> Value {
        let tools = self.list("tools").await;
        let tool = tools.iter().find(|listed| listed["name"] == tool).unwrap();
        let uri = &tool["_meta"]["ui"]["resourceUri"];
        assert_eq!(*uri, tool["_meta"]["ui/resourceUri"]);
        self.request("resources/read", json!({"uri": uri})).await.result()["contents"][0].clone()
    }
}
