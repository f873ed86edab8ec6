//! What came back for one request.

use serde_json::Value;

/// The notifications that preceded a response, in order, and the response. All are whole messages.
#[derive(Debug)]
pub struct Transcript {
    pub notifications: Vec<Value>,
    pub response: Value,
}

impl Transcript {
    /// The method of each notification.
    pub fn methods(&self) -> Vec<&str> {
        self.notifications.iter().map(|message| message["method"].as_str().unwrap()).collect()
    }

    /// The params of each notification with this method.
    pub fn params_of(&self, method: &str) -> Vec<&Value> {
        let matching = self.notifications.iter().filter(|message| message["method"] == method);
        matching.map(|message| &message["params"]).collect()
    }

    /// The params of each progress notification.
    pub fn progress(&self) -> Vec<&Value> {
        self.params_of("notifications/progress")
    }

    /// How far each progress notification says the work is.
    pub fn steps(&self) -> Vec<f64> {
        self.progress().iter().map(|params| params["progress"].as_f64().unwrap()).collect()
    }

    /// The params of each log message.
    pub fn logs(&self) -> Vec<&Value> {
        self.params_of("notifications/message")
    }

    /// Each log message as `level: data`.
    pub fn log_lines(&self) -> Vec<String> {
        let line = |log: &Value| {
            let data = log["data"].as_str().map_or_else(|| log["data"].to_string(), String::from);
            format!("{}: {data}", log["level"].as_str().unwrap())
        };
        self.logs().into_iter().map(line).collect()
    }

    /// The result, which must be there.
    #[track_caller]
    pub fn result(&self) -> &Value {
        self.response.get("result").unwrap_or_else(|| panic!("no result: {}", self.response))
    }

    /// The protocol error, which must be there.
    #[track_caller]
    pub fn error(&self) -> &Value {
        self.response.get("error").unwrap_or_else(|| panic!("no error: {}", self.response))
    }

    /// The code of the protocol error.
    #[track_caller]
    pub fn code(&self) -> i64 {
        self.error()["code"].as_i64().unwrap()
    }

    /// Whether the result is a tool's failure.
    #[track_caller]
    pub fn is_error(&self) -> bool {
        self.result()["isError"] == true
    }

    /// The text of a tool call that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> String {
        assert!(!self.is_error(), "the tool failed: {}", self.response);
        self.joined_text()
    }

    /// The text of a tool call that must have failed.
    #[track_caller]
    pub fn failure(&self) -> String {
        assert!(self.is_error(), "the tool succeeded: {}", self.response);
        self.joined_text()
    }

    /// The text of a successful tool call, read as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    fn joined_text(&self) -> String {
        let blocks = self.result()["content"].as_array().unwrap();
        blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
    }
}
