//! Serves HTTP on a free port, which it prints: without sessions, as JSON, and with no router in front.
//!
//! The argument chooses the runtime, `current-thread` or `multi-thread`.

mod tools;

use std::sync::Arc;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::runtime::Builder;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut runtime = match std::env::args().nth(1).as_deref() {
        Some("current-thread") => Builder::new_current_thread(),
        Some("multi-thread") => Builder::new_multi_thread(),
        _ => return Err("name a runtime: current-thread or multi-thread".into()),
    };
    runtime.enable_all().build()?.block_on(async { Ok(tokio::spawn(serve()).await??) })
}

async fn serve() -> std::io::Result<()> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let (server, sessions) = (tools::server(), Arc::new(NeverSessionManager::default()));
    let service =
        Arc::new(StreamableHttpService::new(move || Ok(server.clone()), sessions, config));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = service.clone();
        // Calling `handle` directly saves the copy of the configuration that tower's `call` makes.
        let service = hyper::service::service_fn(move |request| {
            let service = service.clone();
            async move { Ok::<_, std::convert::Infallible>(service.handle(request).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
