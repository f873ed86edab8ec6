//! Serves on stdio, with the defaults.

mod tools;

fn main() -> std::process::ExitCode {
    tools::server().run()
}
