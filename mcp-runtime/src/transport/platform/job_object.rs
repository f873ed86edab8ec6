//! Ties a child, and all that it starts, to a value and to the life of this process, on Windows.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use tokio::process::{Child, Command};
use win32job::{ExtendedLimitInfo, Job};

/// Windows kills a job's processes when its last handle is closed, however that comes about.
pub(in crate::transport) struct ProcessGroup(
    #[expect(dead_code, reason = "held for its drop")] Job,
);

impl ProcessGroup {
    fn start(command: &mut Command, stdin: fn() -> Stdio) -> io::Result<(Child, Self)> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        let child = match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let mut script = as_script(command.as_std()).ok_or(error)?;
                script
                    .stdin(stdin())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()?
            }
            child => child?,
        };
        // This fails for a child that has ended already. Any other is still killed by itself.
        let _ = child.raw_handle().map(|process| job.assign_process(process as isize));
        Ok((child, Self(job)))
    }
}

/// std looks only for an `.exe`, and `npx` is `npx.cmd`. It does quote the arguments of such a script.
fn as_script(command: &std::process::Command) -> Option<Command> {
    let own_path = command.get_envs().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let path =
        own_path.map_or_else(|| std::env::var_os("PATH"), |(_, path)| path.map(OsString::from));
    let folder =
        command.get_current_dir().map_or_else(std::env::current_dir, std::path::absolute).ok()?;
    let mut script = Command::new(which::which_in(command.get_program(), path, &folder).ok()?);
    script.args(command.get_args()).current_dir(folder);
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => script.env(name, value),
            None => script.env_remove(name),
        };
    }
    Some(script)
}

#[cfg(feature = "client")]
impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        Self::start(command, Stdio::piped)
    }

    /// A job is always tied to this process.
    pub fn tether(&mut self) {}

    /// Windows has no gentle way to end a process that has no window.
    pub fn terminate(&self) {}

    pub async fn stopped_by_terminal(&self) {
        std::future::pending().await
    }
}

#[cfg(feature = "process")]
pub(in crate::transport) async fn spawn(
    command: &mut Command,
) -> io::Result<(Child, ProcessGroup)> {
    ProcessGroup::start(command, Stdio::null)
}
