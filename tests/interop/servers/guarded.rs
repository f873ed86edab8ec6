//! A server that takes the tokens of a real issuer: `interop_guarded ISSUER`

use std::time::Duration;

use anyhow::Context as _;
use mcp::{Auth, Context, Result, Server};
use tokio::net::TcpListener;

/// Name the caller.
#[mcp::tool]
async fn whoami(ctx: Context) -> String {
    ctx.caller().map_or("nobody", |caller| caller.subject()).into()
}

/// Write a note.
#[mcp::tool(scopes = ["notes:write"])]
async fn write() -> &'static str {
    "written"
}

#[tokio::main]
async fn main() -> Result<()> {
    let issuer = std::env::args().nth(1).context("usage: interop_guarded ISSUER")?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let auth = Auth::discover(&url, &issuer)
        .required_scopes(["notes:read"])
        .allow_step_up()
        .leeway(Duration::ZERO);
    println!("Listening on {url}");
    Ok(Server::new("guarded", "1.0.0")
        .tools(mcp::tools![whoami, write])
        .auth(auth)
        .serve_http_on(listener)
        .await?)
}
