//! Mounts a server several times: `gateway SERVER COUNT`. The last has no prefix.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let [_, program, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return ExitCode::from(2);
    };
    let mut server = mcp::Server::new("gateway", "1.0.0");
    for number in (0..count.parse().unwrap_or(1)).rev() {
        let (program, prefix) =
            (program.clone(), if number == 0 { String::new() } else { format!("n{number}") });
        server = server.mount(
            prefix,
            mcp::Upstream::new(move |builder| builder.connect_stdio(Command::new(&program))),
        );
    }
    server.run()
}
