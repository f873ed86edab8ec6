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
//! faults --embedded        serves on stdio until `quit` is called, leaves signals alone, and lives on
//! faults --connections N   holds that many servers in memory, until stdin ends
//! ```

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mcp::{Client, Context, State};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Notify;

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

/// Spawn a task that panics.
#[mcp::tool]
async fn explode_in_task() -> bool {
    tokio::spawn(async { panic!("{}", "noise ".repeat(500)) }).await.is_err()
}

/// Wait a while inside a shield, then make a file.
#[mcp::tool]
async fn commit(ms: u64, file: PathBuf, ctx: Context) -> std::io::Result<()> {
    ctx.info("started").await;
    ctx.shield(async move {
        tokio::time::sleep(Duration::from_millis(ms)).await;
        std::fs::write(file, "")
    })
    .await
}

/// Makes a file when it is dropped, and takes its time as a database would.
#[derive(Default)]
struct Farewell(OnceLock<PathBuf>);

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(file) = self.0.get() {
            std::thread::sleep(Duration::from_millis(20));
            let _ = std::fs::write(file, "");
        }
    }
}

/// Have the server's state make a file when it is dropped. A task may hold the state for ever.
#[mcp::tool]
async fn mark_state(file: PathBuf, in_task: bool, farewell: State<Farewell>) {
    let Farewell(marked) = &*farewell;
    marked.get_or_init(|| file);
    if in_task {
        tokio::spawn(async move {
            let _held = farewell;
            std::future::pending::<()>().await;
        });
    }
}

/// Make the program drop its server, and make a file when this call is dropped in turn.
#[mcp::tool]
async fn quit(file: PathBuf, wanted: State<Arc<Notify>>) {
    let _farewell = Farewell(file.into());
    wanted.notify_one();
    std::future::pending::<()>().await;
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

#[tokio::main]
async fn run_embedded() -> mcp::Result<()> {
    let wanted = Arc::new(Notify::new());
    let server = mcp::Server::new("faults", "1.0.0").tools(mcp::tools![quit, echo]);
    tokio::select! {
        biased;
        outcome = server.state(wanted.clone()).without_signals().serve_stdio() => outcome?,
        () = wanted.notified() => {}
    }
    std::future::pending().await
}

#[tokio::main]
async fn hold_connections(count: usize) -> mcp::Result<()> {
    let mut clients = Vec::new();
    for _ in 0..count {
        let server = mcp::Server::new("faults", "1.0.0").tools(mcp::tools![echo]);
        let client = Client::builder().connect_server(server).await?;
        client.call("echo", json!({"text": ""})).await?;
        clients.push(client);
    }
    println!("connected");
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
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
        [flag] if flag == "--gateway" => {
            let program = std::env::current_exe()?;
            let upstream = mcp::Upstream::new(move |builder| {
                builder.connect_stdio(std::process::Command::new(&program))
            });
            let upstream = upstream.jobs().start_timeout(Duration::from_secs(60));
            return Ok(mcp::Server::new("gateway", "1.0.0").mount("", upstream).run());
        }
        [flag] if flag == "--embedded" => run_embedded()?,
        [flag, count] if flag == "--connections" => hold_connections(count.parse()?)?,
        _ => {
            let server = mcp::Server::new("faults", "1.0.0")
                .tools(mcp::tools![print_noise, read_input, run_child, compute, nap])
                .tools(mcp::tools![block, block_runtime, explode, complain, echo, count, flood])
                .tools(mcp::tools![explode_in_task, commit, mark_state])
                .state(Farewell::default())
                .drain_period(Duration::from_secs(2));
            return Ok(server.run_cli());
        }
    }
    Ok(ExitCode::SUCCESS)
}
