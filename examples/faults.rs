//! A server whose tools misbehave in the ways that break other servers, and a client to set
//! against servers that do.
//!
//! The tests run it as a real process. It is also handy for seeing how a host copes.
//!
//! ```text
//! faults                   serves on stdio
//! faults --http ADDR       serves on HTTP
//! faults --client TARGET   calls each tool named on stdin; TARGET is a URL, or a command and its arguments
//! faults --relay ADDR      joins stdin and stdout to a socket
//! ```

use std::io::{Read, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use mcp::{Client, Context};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

/// Print to standard output, where the protocol runs.
#[mcp::tool]
async fn print_noise() -> std::io::Result<&'static str> {
    print!("noise from print");
    std::io::stdout().flush()?;
    Ok("printed")
}

/// Read standard input to its end, and tell how many bytes came.
#[mcp::tool]
fn read_input() -> std::io::Result<usize> {
    std::io::stdin().read_to_end(&mut Vec::new())
}

/// Run a child process that inherits both standard streams, and uses them.
#[mcp::tool]
fn run_child() -> std::io::Result<bool> {
    Ok(Command::new(std::env::current_exe()?).arg("--child").status()?.success())
}

/// Report, then hold the thread without ever yielding until a file appears.
#[mcp::tool]
async fn compute(until_file: &std::path::Path, yield_first: bool, ctx: Context) -> &'static str {
    if yield_first {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    ctx.report_progress(1, 2);
    while !until_file.exists() {
        std::thread::sleep(Duration::from_millis(2));
    }
    "computed"
}

/// Wait a while.
#[mcp::tool]
async fn nap(ms: u64, ctx: Context) -> &'static str {
    ctx.info("started").await;
    tokio::time::sleep(Duration::from_millis(ms)).await;
    "rested"
}

/// Block a thread for ever.
#[mcp::tool]
fn block(ctx: Context) {
    ctx.info("started");
    loop {
        std::thread::park();
    }
}

/// Block the runtime's own thread for ever.
#[mcp::tool]
async fn block_runtime(ctx: Context) {
    block(ctx);
}

/// Panic with a text that the client must not see.
#[mcp::tool]
async fn explode() {
    panic!("the password is hunter2");
}

/// Log at two levels.
#[mcp::tool]
async fn complain(ctx: Context) {
    ctx.info("a quiet remark").await;
    ctx.warning("a loud complaint").await;
}

/// Return the text.
#[mcp::tool]
async fn echo(text: String) -> String {
    text
}

/// Count the items of all the lists.
#[mcp::tool]
async fn count(lists: Vec<Vec<Value>>) -> usize {
    lists.iter().map(Vec::len).sum()
}

/// Send logs of 2 KiB each, with or without waiting for room, then a warning. Then make a file.
#[mcp::tool]
async fn flood(
    logs: usize,
    waits: bool,
    done_file: &std::path::Path,
    ctx: Context,
) -> mcp::Result<()> {
    let text = "x".repeat(2048);
    for _ in 0..logs {
        let delivery = ctx.info(&text);
        if waits {
            delivery.await;
        }
    }
    ctx.warning("the flood is over");
    Ok(std::fs::write(done_file, "")?)
}

/// Prints one line for each line of stdin, which names a tool or is `list`.
#[tokio::main]
async fn run_client(target: &str, arguments: &[String]) -> mcp::Result<()> {
    // A callback that is slower than the server makes its logs pile up.
    let builder = Client::builder().on_log(|_| std::thread::sleep(Duration::from_micros(100)));
    let builder = builder.idle_timeout(Duration::from_secs(300));
    let client = if target.starts_with("http://") {
        builder.connect_http(target).await?
    } else {
        let mut command = Command::new(target);
        command.args(arguments);
        builder.connect_stdio(command).await?
    };
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(order) = orders.next_line().await? {
        let outcome = match order.as_str() {
            "list" => client.list_tools().await.map(|tools| tools.len().to_string()),
            tool => client.call(tool, json!({})).await.map(|output| output.text()),
        };
        match outcome {
            Ok(text) => println!("ok {text}"),
            Err(error) => println!("{:?} {:?}", error.kind(), error.to_string()),
        }
    }
    client.close().await;
    Ok(())
}

/// Joins the standard streams to a socket, so that whoever listens there plays a child process.
fn relay(address: &str) -> std::io::Result<()> {
    let mut socket = std::net::TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    let mut upstream = socket.try_clone()?;
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut upstream);
        upstream.shutdown(std::net::Shutdown::Both)
    });
    let (mut chunk, mut stdout) = (vec![0; 64 << 10], std::io::stdout());
    while let count @ 1.. = socket.read(&mut chunk)? {
        stdout.write_all(&chunk[..count])?;
        stdout.flush()?;
    }
    Ok(())
}

fn main() -> mcp::Result<ExitCode> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag] if flag == "--child" => {
            println!("noise from a child, which read {:?} bytes", read_input().ok());
        }
        [flag, target, arguments @ ..] if flag == "--client" => run_client(target, arguments)?,
        [flag, address] if flag == "--relay" => relay(address)?,
        _ => {
            let server = mcp::Server::new("faults", "1.0.0")
                .tools(mcp::tools![print_noise, read_input, run_child, compute, nap])
                .tools(mcp::tools![block, block_runtime, explode, complain, echo, count, flood])
                .drain_period(Duration::from_secs(2));
            return Ok(server.run_cli());
        }
    }
    Ok(ExitCode::SUCCESS)
}
