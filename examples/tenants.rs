//! One server for two tenants, each with its own tools, under a rate limit and with an audit log.
//!
//! ```sh
//! NORTH_TOKEN=... SOUTH_TOKEN=... cargo run --example tenants -- --http 127.0.0.1:8000
//! ```

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mcp::{Auth, Caller, Context, Item, Report, Server, ToolOutput};

const CALLS_A_MINUTE: u32 = 5;

/// Give the depth of the tenant's harbour, in metres.
#[mcp::tool(read_only)]
fn depth(ctx: Context) -> u32 {
    if tenant(&ctx) == "north" { 12 } else { 8 }
}

/// Send out the icebreaker.
#[mcp::tool(meta = { "example/tenant": "north" })]
fn break_ice() -> &'static str {
    "The icebreaker is on its way."
}

/// Send out the dredger.
#[mcp::tool(meta = { "example/tenant": "south" })]
fn dredge() -> &'static str {
    "The dredger is on its way."
}

fn tenant(ctx: &Context) -> &str {
    ctx.caller().map_or("nobody", Caller::subject)
}

/// An item that names no tenant is for both.
fn is_offered(item: Item<'_>, ctx: &Context) -> bool {
    item.meta("example/tenant").is_none_or(|owner| owner == tenant(ctx))
}

/// For each tenant, when its minute began and how many calls it has made since.
#[derive(Default)]
struct RateLimit(Mutex<HashMap<String, (Instant, u32)>>);

impl RateLimit {
    /// How long the tenant must wait, if it is over the limit.
    fn count(&self, tenant: &str) -> Option<Duration> {
        let mut all = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        all.retain(|_, (began, _)| began.elapsed() < Duration::from_secs(60));
        let (began, calls) = all.entry(tenant.into()).or_insert((Instant::now(), 0));
        *calls += 1;
        (*calls > CALLS_A_MINUTE).then(|| Duration::from_secs(60).saturating_sub(began.elapsed()))
    }
}

/// JSON keeps a name that a client has chosen from passing for another line.
fn audit(report: &Report) {
    let line = serde_json::json!({
        "tenant": report.caller().map(Caller::subject),
        "method": report.method(),
        "name": report.name(),
        "ending": format!("{:?}", report.ending()),
        "milliseconds": report.elapsed().as_millis(),
    });
    eprintln!("{line}");
}

fn main() -> ExitCode {
    // A real server would take its issuer's tokens, with `Auth::jwt`.
    let auth = Auth::verifier("http://127.0.0.1:8000/mcp", async |token| {
        let is_own = |tenant: &&str| {
            std::env::var(format!("{}_TOKEN", tenant.to_uppercase())).is_ok_and(|own| own == token)
        };
        ["north", "south"]
            .into_iter()
            .find(is_own)
            .map(Caller::new)
            .ok_or_else(|| anyhow::anyhow!("unknown token"))
    });
    let limit = Arc::new(RateLimit::default());
    Server::new("harbours", "1.0.0")
        .tools(mcp::tools![depth, break_ice, dredge])
        .auth(auth)
        .filter(is_offered)
        .around(move |call, next| {
            let wait = limit.count(tenant(call.context()));
            async move {
                match wait {
                    Some(wait) => Ok(ToolOutput::error(format!(
                        "Too many calls. Try again in {} s.",
                        wait.as_secs() + 1
                    ))
                    .into()),
                    None => next.run(call).await,
                }
            }
        })
        .on_finish(audit)
        .run_cli()
}
