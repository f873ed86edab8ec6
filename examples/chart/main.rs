//! A server with an app of its own: a chart of the largest files in a folder. To see it, run
//! `preview/run -- cargo run --example chart -- FOLDER`.

mod files;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let Some(folder) = args.next() else {
        eprintln!("usage: chart FOLDER [--http ADDR | SUBCOMMAND]");
        return ExitCode::from(2);
    };
    mcp::Server::new("chart", "1.0.0").service(files::Folder(folder.into())).run_cli_from(args)
}
