//! A replica of the archive with a tool that holds its runtime's only worker, and with no
//! `tracing` subscriber.

use std::env;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

/// Wait, as a task.
#[mcp::tool(task)]
async fn wait(seconds: u64) -> &'static str {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    "Waited"
}

/// Make the mistake of blocking in an async tool.
#[mcp::tool]
async fn block(seconds: u64) -> &'static str {
    println!("Blocking");
    std::thread::sleep(Duration::from_secs(seconds));
    "Blocked"
}

#[tokio::main(worker_threads = 1)]
async fn main() -> mcp::Result<()> {
    let [_directory, address] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        mcp::bail!("usage: busy_replica DIRECTORY ADDRESS");
    };
    let key = BASE64_STANDARD.decode(env::var("STATE_KEY")?)?;
    let server = mcp::Server::new("archive", "1.0.0")
        .tools(mcp::tools![wait, block])
        .redis(env::var("REDIS_URL")?)
        .state_keys([<[u8; 32]>::try_from(&key[..])?])
        .task_lease(Duration::from_secs(env::var("TASK_LEASE_SECONDS")?.parse()?));
    Ok(server.serve_http(address.as_str()).await?)
}
