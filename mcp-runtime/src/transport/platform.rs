//! All code that differs between operating systems.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) use system::{catch, is_ignored};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signal {
    /// SIGTERM, or Ctrl-Break on Windows.
    Terminate,
    /// SIGINT, or Ctrl-C on Windows.
    Interrupt,
    /// SIGHUP, or the closing of the console on Windows.
    HangUp,
}

/// Returns private copies of stdin and stdout, which child processes do not inherit, and points
/// the process's own at the null device and at stderr.
pub(super) fn take_standard_streams() -> io::Result<(File, File)> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::SeqCst) {
        return Err(io::Error::other(
            "another server in this process has taken the standard streams",
        ));
    }
    system::take_standard_streams()
}

#[cfg(unix)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use super::Signal;

    fn number(signal: Signal) -> i32 {
        match signal {
            Signal::Terminate => libc::SIGTERM,
            Signal::Interrupt => libc::SIGINT,
            Signal::HangUp => libc::SIGHUP,
        }
    }

    /// Resolves when the signal arrives, from the time of this call.
    pub(in crate::transport) fn catch(
        signal: Signal,
    ) -> io::Result<impl Future<Output = ()> + Send> {
        let mut arrivals = tokio::signal::unix::signal(number(signal).into())?;
        Ok(async move {
            arrivals.recv().await;
        })
    }

    /// Only Linux tells this without unsafe code. Elsewhere no signal counts as ignored.
    pub(in crate::transport) fn is_ignored(signal: Signal) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
            .is_some_and(|mask| mask & (1 << (number(signal) - 1)) != 0)
    }

    pub fn take_standard_streams() -> io::Result<(File, File)> {
        let streams = (blocking_copy(io::stdin().as_fd())?, blocking_copy(io::stdout().as_fd())?);
        redirect(libc::STDIN_FILENO, File::open("/dev/null")?.as_fd())?;
        redirect(libc::STDOUT_FILENO, io::stderr().as_fd())?;
        Ok(streams)
    }

    /// A parent may have left the stream non-blocking. std offers that switch only on sockets, but
    /// the call behind it works on any descriptor.
    fn blocking_copy(stream: BorrowedFd<'_>) -> io::Result<File> {
        let copy = UnixStream::from(stream.try_clone_to_owned()?);
        let _ = copy.set_nonblocking(false);
        Ok(OwnedFd::from(copy).into())
    }

    #[allow(unsafe_code)]
    fn redirect(standard: i32, to: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: `to` is open for the call, and `dup2` replaces the standard descriptor in one
        // step, so it stays open for everyone who uses it. std has no safe form of `dup2`.
        let outcome = unsafe { libc::dup2(to.as_raw_fd(), standard) };
        if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

#[cfg(windows)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::windows::io::{AsHandle, IntoRawHandle, OwnedHandle, RawHandle};

    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

    use super::Signal;
    use crate::call::BoxFuture;

    const STD_INPUT_HANDLE: u32 = -10_i32 as u32;
    const STD_OUTPUT_HANDLE: u32 = -11_i32 as u32;

    /// Resolves when the signal arrives, from the time of this call.
    pub(in crate::transport) fn catch(signal: Signal) -> io::Result<BoxFuture<()>> {
        Ok(match signal {
            Signal::Terminate => {
                let mut arrivals = ctrl_break()?;
                Box::pin(async move { arrivals.recv().await.unwrap_or_default() })
            }
            Signal::Interrupt => {
                let mut arrivals = ctrl_c()?;
                Box::pin(async move { arrivals.recv().await.unwrap_or_default() })
            }
            Signal::HangUp => {
                let mut arrivals = ctrl_close()?;
                Box::pin(async move { arrivals.recv().await.unwrap_or_default() })
            }
        })
    }

    /// Windows itself withholds a Ctrl-C that is ignored.
    pub(in crate::transport) fn is_ignored(_: Signal) -> bool {
        false
    }

    pub fn take_standard_streams() -> io::Result<(File, File)> {
        let input = io::stdin().as_handle().try_clone_to_owned()?;
        let output = io::stdout().as_handle().try_clone_to_owned()?;
        redirect(STD_INPUT_HANDLE, File::open("NUL")?.into())?;
        redirect(STD_OUTPUT_HANDLE, io::stderr().as_handle().try_clone_to_owned()?)?;
        Ok((input.into(), output.into()))
    }

    #[allow(unsafe_code)]
    fn redirect(standard: u32, to: OwnedHandle) -> io::Result<()> {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn SetStdHandle(standard: u32, handle: RawHandle) -> i32;
        }
        // SAFETY: the handle is open and is given up here, so it outlives every use as a standard
        // stream. std has no safe form of `SetStdHandle`.
        let outcome = unsafe { SetStdHandle(standard, to.into_raw_handle()) };
        if outcome == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// A child and all that it starts, such as the server behind a shell. Dropping it kills them.
/// Windows has no such groups, so there only the child itself is ended.
#[cfg(feature = "client")]
pub(super) struct ProcessGroup(
    #[cfg(unix)] Option<rustix::process::Pid>,
    #[cfg(unix)] Option<tokio::process::Child>,
);

#[cfg(all(feature = "client", unix))]
mod process_group {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
    use tokio::process::{Child, Command};
    use tokio::signal::unix::{SignalKind, signal};

    use super::ProcessGroup;

    impl ProcessGroup {
        pub fn spawn(command: &mut Command) -> std::io::Result<(Child, Self)> {
            let child = command.process_group(0).spawn()?;
            let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            Ok((child, Self(leader, None)))
        }

        /// Has the group killed even if this process is, once it has had time to see its input end.
        pub fn tether(&mut self) {
            let Some(leader) = self.0 else { return };
            let mut watcher = Command::new("/bin/sh");
            watcher.args([
                "-c",
                r#"read -r line; sleep 2; kill -s KILL -- "-$0""#,
                &leader.as_raw_nonzero().to_string(),
            ]);
            watcher.current_dir("/").process_group(0).kill_on_drop(true);
            self.1 = watcher
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok();
        }

        pub fn terminate(&self) {
            let _ = self.0.map(|leader| kill_process_group(leader, Signal::TERM));
        }

        /// The system stops a whole background group when one of its members uses the terminal.
        pub async fn stopped_by_terminal(&self) {
            if let (Some(leader), Ok(mut changes)) = (self.0, signal(SignalKind::child())) {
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
            let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
        }
    }
}

#[cfg(all(feature = "client", windows))]
impl ProcessGroup {
    pub fn spawn(
        command: &mut tokio::process::Command,
    ) -> io::Result<(tokio::process::Child, Self)> {
        Ok((command.spawn()?, Self()))
    }

    pub fn tether(&mut self) {}

    pub fn terminate(&self) {}

    pub async fn stopped_by_terminal(&self) {
        std::future::pending().await
    }
}

/// Callers drop a group to end it, which clippy refuses for a type without `Drop`.
#[cfg(all(feature = "client", windows))]
impl Drop for ProcessGroup {
    fn drop(&mut self) {}
}

/// Ties a child, and all that it starts, to a value and to the life of this process.
#[cfg(all(feature = "process", unix))]
pub(super) mod tether {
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
}

/// Windows has no process groups, so there a child is ended by `kill_on_drop` alone.
#[cfg(all(feature = "process", windows))]
pub(super) mod tether {
    use tokio::process::{Child, Command};

    pub async fn spawn(command: &mut Command) -> std::io::Result<(Child, ())> {
        Ok((command.spawn()?, ()))
    }
}
