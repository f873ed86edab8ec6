//! A server that a client has started, on Unix.

use std::process::Stdio;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

/// A child and all that it starts, such as the server behind a shell. Dropping it kills them.
pub(in crate::transport) struct ProcessGroup {
    leader: Option<Pid>,
    watcher: Option<Child>,
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> std::io::Result<(Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((child, Self { leader, watcher: None }))
    }

    /// Has the group killed even if this process is, once it has had time to see its input end.
    pub fn tether(&mut self) {
        let Some(leader) = self.leader else { return };
        let mut watcher = Command::new("/bin/sh");
        watcher.args([
            "-c",
            r#"read -r line; sleep 2; kill -s KILL -- "-$0""#,
            &leader.as_raw_nonzero().to_string(),
        ]);
        watcher.current_dir("/").process_group(0).kill_on_drop(true);
        self.watcher =
            watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    }

    pub fn terminate(&self) {
        let _ = self.leader.map(|leader| kill_process_group(leader, Signal::TERM));
    }

    /// The system stops a whole background group when one of its members uses the terminal.
    pub async fn stopped_by_terminal(&self) {
        if let (Some(leader), Ok(mut changes)) = (self.leader, signal(SignalKind::child())) {
            loop {
                let status =
                    waitid(WaitId::Pid(leader), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
                let cause = status.ok().flatten().and_then(|status| status.stopping_signal());
                if matches!(cause, Some(libc::SIGTTIN | libc::SIGTTOU)) {
                    return;
                }
                if changes.recv().await.is_none() {
                    break;
                }
            }
        }
        std::future::pending().await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.leader.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
