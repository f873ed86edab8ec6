//! Serves HTTP on a free port, which it prints, with the defaults and tokio's default runtime.

mod tools;

fn main() -> mcp::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        Ok(tools::server().serve_http_on(listener).await?)
    })
}
