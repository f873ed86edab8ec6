//! A server that builds and tests the Cargo projects in one folder:
//! `cargo run --example cargo -- FOLDER call test project=PATH`.
//!
//! No argument leads out of the folder. But a build runs the project's own code and obeys its
//! configuration, so give it only a folder whose contents you would build yourself.

mod folder;
mod lines;

use std::path::Path;
use std::process::{ExitCode, Output};

use mcp::{Context, State};
use schemars::JsonSchema;
use serde::Serialize;

use crate::folder::Folder;

/// How many of Cargo's last lines a failure quotes.
const QUOTED_LINES: usize = 60;

#[derive(Serialize, JsonSchema)]
struct Built {
    /// How many warnings the compiler gave.
    warnings: u32,
}

#[derive(Serialize, JsonSchema)]
struct Tested {
    passed: u32,
    ignored: u32,
    /// How many warnings the compiler gave.
    warnings: u32,
}

/// Build a Cargo project. A failure has the compiler's errors.
#[mcp::tool(
    job(join),
    live,
    title = "Build",
    destructive = false,
    idempotent,
    open_world,
    timeout = "30m"
)]
async fn build(
    /// The project's directory, relative to the server's folder.
    #[arg(default = ".")]
    project: &str,
    /// Build with optimizations.
    #[arg(default)]
    release: bool,
    folder: State<Folder>,
    ctx: Context,
) -> mcp::Result<Built> {
    let mut cargo = folder.project(project, &ctx).await?.cargo("build");
    cargo.args(release.then_some("--release"));
    let (_, warnings) = compile(cargo, &ctx.phase("Building", 0..100)).await?;
    Ok(Built { warnings })
}

/// Run the tests of a Cargo project. A failure has what the failing tests printed.
#[mcp::tool(job(join), live, title = "Test", open_world, timeout = "30m")]
async fn test(
    /// The project's directory, relative to the server's folder.
    #[arg(default = ".")]
    project: &str,
    /// Run only the tests whose names contain this.
    // The pattern keeps it from passing as a flag, also where rustdoc splits it at spaces.
    #[arg(pattern = "^[A-Za-z0-9_:]+$", max_len = 200)]
    filter: Option<String>,
    folder: State<Folder>,
    ctx: Context,
) -> mcp::Result<Tested> {
    let project = folder.project(project, &ctx).await?;

    // Listing the tests builds them, and gives the second half of the bar its total.
    let mut cargo = project.cargo("test");
    cargo.args(["--", "--list"]).args(&filter);
    let (list, warnings) = compile(cargo, &ctx.phase("Building", 0..50)).await?;
    let total = String::from_utf8_lossy(&list.stdout).lines().filter(|l| lines::is_test(l)).count();

    let mut cargo = project.cargo("test");
    cargo.args(["--no-fail-fast", "--"]).args(&filter);
    let (mut tested, mut done) = (Tested { passed: 0, ignored: 0, warnings }, 0.0);
    let count = |line: &str| {
        if let Some(verdict) = lines::verdict(line) {
            tested.passed += u32::from(verdict == "ok");
            tested.ignored += u32::from(verdict == "ignored");
            done += 1.0;
        } else if lines::bar(line).is_none() {
            return None;
        }
        Some((done, total as f64))
    };
    let output = ctx.phase("Testing", 50..100).run(cargo).progress(count).await?;
    if !output.status.success() {
        mcp::bail!("The tests failed.\n{}\n{}", ending(&output.stdout), ending(&output.stderr));
    }
    Ok(tested)
}

/// Runs a command that compiles. Returns its output, and how many warnings it gave.
async fn compile(cargo: std::process::Command, ctx: &Context) -> mcp::Result<(Output, u32)> {
    let (mut bar, mut warnings) = ((0.0, 1.0), 0);
    let read = |line: &str| {
        if lines::is_warning(line) {
            warnings += 1;
            ctx.warning(line);
        } else if !lines::is_test(line) {
            bar = lines::bar(line)?;
        }
        // A line that counts as progress is not logged at `info` as well.
        Some(bar)
    };
    let output = ctx.run(cargo).progress(read).await?;
    if !output.status.success() {
        mcp::bail!("The build failed.\n{}", ending(&output.stderr));
    }
    // Cargo wipes its bar before it is full, and draws none for a quick build.
    ctx.report_progress(1, 1).await;
    Ok((output, warnings))
}

/// The last lines of some output, without Cargo's bar and the compiler's warnings.
fn ending(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let is_news = |line: &&str| {
        !line.trim().is_empty() && lines::bar(line).is_none() && !lines::is_warning(line)
    };
    let news: Vec<_> = text.split(['\n', '\r']).filter(is_news).collect();
    news[news.len().saturating_sub(QUOTED_LINES)..].join("\n")
}

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let Some(path) = args.next() else {
        eprintln!("usage: cargo FOLDER [--http ADDR | SUBCOMMAND]");
        return ExitCode::from(2);
    };
    match Folder::open(Path::new(&path)) {
        Ok(folder) => mcp::Server::new("cargo", "1.0.0")
            .state(folder)
            .tools(mcp::tools![build, test])
            .run_cli_from(args),
        Err(error) => {
            eprintln!("Cannot work in {}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
