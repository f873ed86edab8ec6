//! Serves on stdio, in rmcp's fastest set-up: one thread, and pipes that do not block.

mod tools;

use rmcp::ServiceExt;
use rmcp::transport::io::stdio_pipes;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        tools::server().serve(stdio_pipes()).await?.waiting().await?;
        Ok(())
    })
}
