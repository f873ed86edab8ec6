//! One program in several roles: the checks, their server, and that server's children.

mod checks;
mod server;

use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

fn main() -> mcp::Result<ExitCode> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["checks"] => checks::run_all(),
        ["parent", lock] => drop(server::own_command("hold", Path::new(lock))?.status()?),
        ["hold", lock] => {
            let _held = File::options().create(true).append(true).share_mode(0).open(lock)?;
            std::thread::sleep(std::time::Duration::from_secs(120));
        }
        _ => return Ok(server::server().run_cli()),
    }
    Ok(ExitCode::SUCCESS)
}
