//! The five tools.

#![expect(deprecated, reason = "rmcp marks logging as deprecated")]

use std::sync::Arc;
use std::time::Duration;

use rmcp::handler::server::{tool::ToolRouter, wrapper::Parameters};
use rmcp::model::{
    LoggingLevel, LoggingMessageNotificationParam, ProgressNotificationParam, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Terms {
    a: i64,
    b: i64,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    count: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Pause {
    ms: u64,
}

/// The router is built once. HTTP clones the server for each request, which only counts a reference.
#[derive(Clone)]
pub struct Tools(Arc<ToolRouter<Self>>);

pub fn server() -> Tools {
    Tools(Arc::new(Tools::tool_router()))
}

#[tool_router]
impl Tools {
    /// Add two numbers.
    #[tool]
    async fn add(&self, Parameters(Terms { a, b }): Parameters<Terms>) -> String {
        (a + b).to_string()
    }

    /// Return the text.
    #[tool]
    async fn echo(&self, Parameters(Text { text }): Parameters<Text>) -> String {
        text
    }

    /// Report each of a number of steps.
    #[tool]
    async fn progress(
        &self,
        Parameters(Count { count }): Parameters<Count>,
        ctx: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        if let Some(token) = ctx.meta.get_progress_token() {
            for step in 1..=count {
                let report = ProgressNotificationParam::new(token.clone(), step.into())
                    .with_total(count.into());
                ctx.peer.notify_progress(report).await.map_err(|error| error.to_string())?;
            }
        }
        Ok("done".into())
    }

    /// Log a number of lines.
    #[tool]
    async fn log(
        &self,
        Parameters(Count { count }): Parameters<Count>,
        ctx: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        if ctx.meta.log_level().is_some() {
            for line in 1..=count {
                let text = format!("line {line}").into();
                let log = LoggingMessageNotificationParam::new(LoggingLevel::Info, text)
                    .with_logger("log");
                ctx.peer.notify_logging_message(log).await.map_err(|error| error.to_string())?;
            }
        }
        Ok("done".into())
    }

    /// Wait.
    #[tool]
    async fn sleep(&self, Parameters(Pause { ms }): Parameters<Pause>) -> String {
        tokio::time::sleep(Duration::from_millis(ms)).await;
        "done".into()
    }
}

#[tool_handler(router = self.0)]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_logging().enable_tools().build())
    }
}
