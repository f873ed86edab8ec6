//! Serves HTTP on a free port, which it prints, with the defaults.
//!
//! The argument chooses the runtime, `current-thread` or `multi-thread`.

mod tools;

use tokio::runtime::Builder;

fn main() -> mcp::Result<()> {
    let mut runtime = match std::env::args().nth(1).as_deref() {
        Some("current-thread") => Builder::new_current_thread(),
        Some("multi-thread") => Builder::new_multi_thread(),
        _ => mcp::bail!("name a runtime: current-thread or multi-thread"),
    };
    runtime.enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        Ok(tools::server().serve_http_on(listener).await?)
    })
}
