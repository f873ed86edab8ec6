//! Ties a child, and all that it starts, to a value and to the life of this process, on Unix.

use std::io;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

/// Says that it is ready, and kills its group when its input ends, which the kernel sees to
/// however this process dies. Linux's parent-death signal would not do: it comes when the
/// spawning thread ends, and reaches no grandchild. The traps are for a child that signals its
/// own group, or touches the terminal.
const WATCH: &str =
    "trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo; read -r line; kill -s KILL 0";

/// A process group that a watcher leads. Dropping it kills the group.
pub struct Tether {
    group: Pid,
    /// It is not reaped before the group is killed, so no other group can have taken its id.
    watcher: Child,
}

/// The watcher starts first, so that the child is never without one.
pub async fn spawn(command: &mut Command) -> io::Result<(Child, Tether)> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCH]).env_clear().current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let unwatched = |error| io::Error::other(format!("/bin/sh cannot watch over it: {error}"));
    let watcher = shell.spawn().map_err(unwatched)?;
    let group = watcher.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let group = group.ok_or_else(|| unwatched(io::ErrorKind::NotFound.into()))?;
    let mut tether = Tether { group, watcher };
    if let Some(mut ready) = tether.watcher.stdout.take() {
        ready.read_u8().await.map_err(unwatched)?;
    }
    Ok((command.process_group(group.as_raw_nonzero().get()).spawn()?, tether))
}

impl Drop for Tether {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}
