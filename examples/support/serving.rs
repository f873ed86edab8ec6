//! The `--http ADDR` option that the examples share.

use std::ffi::OsString;
use std::process::ExitCode;

use mcp::Server;
use tokio::net::TcpListener;

/// Serves on stdio if there are no `options`, and on HTTP if they are `--http ADDR`.
pub fn run(server: Server, options: impl Iterator<Item = OsString>) -> ExitCode {
    match &options.collect::<Vec<_>>()[..] {
        [] => server.run(),
        [flag, address] if flag == "--http" => {
            let address = address.to_string_lossy();
            if let Err(error) = serve_http(server, &address) {
                eprintln!("Cannot serve on {address}: {error:#}");
                return ExitCode::FAILURE;
            }
            ExitCode::SUCCESS
        }
        _ => {
            eprintln!("The only option is --http ADDR, as in --http 127.0.0.1:8000");
            ExitCode::from(2)
        }
    }
}

#[tokio::main]
async fn serve_http(server: Server, address: &str) -> mcp::Result<()> {
    let listener = TcpListener::bind(address).await?;
    // With port 0, only this line tells which port the system chose.
    println!("Listening on http://{}/mcp", listener.local_addr()?);
    Ok(server.serve_http_on(listener).await?)
}
