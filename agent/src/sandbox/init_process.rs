//! Starting a sandbox's init process, and what only its privileged parent can do to it.

use std::{
    fs,
    net::Shutdown,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};

use super::{
    cgroup_guard::CgroupGuard,
    control::{self, Author, Blueprint, Setup},
};

/// The hidden subcommand that runs a sandbox's init process.
pub const INIT_COMMAND: &str = "__init";

/// The parent's handle to init. Dropping it kills every process in the sandbox.
pub struct InitProcess {
    child: Child,
    pub socket: UnixStream,
    cgroup: PathBuf,
    /// The kernel kills init when the thread that started it ends, which it does when this is
    /// dropped.
    _parent_thread: mpsc::Sender<()>,
}

impl InitProcess {
    /// When this returns, the sandbox is built and unprivileged, and its job has not begun. Also
    /// returns the master side of its pseudoterminal, if any of `streams` is a terminal.
    pub fn start(
        cgroup_guard: &CgroupGuard,
        author: Author,
        blueprint: Blueprint,
        streams: [BorrowedFd; 3],
    ) -> Result<(Self, Option<OwnedFd>)> {
        let (socket, init_socket) = UnixStream::pair()?;
        let (parent_thread, handle_dropped) = mpsc::channel();
        let init = Self {
            child: spawn(init_socket, handle_dropped)?,
            socket,
            cgroup: cgroup_guard.cgroup.clone(),
            _parent_thread: parent_thread,
        };

        let setup = Setup {
            cgroup: cgroup_guard.cgroup.clone(),
            author,
            blueprint,
        };
        control::send_descriptors(&init.socket, &streams)?;
        control::send(&init.socket, &setup)?;
        control::receive_answer::<()>(&init.socket).context("the command was not started")?;
        let terminal = control::receive_descriptors(&init.socket)?.pop();
        Ok((init, terminal))
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// Pauses or resumes every process in the sandbox. No process can resist or notice this.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let value = if is_frozen { "1" } else { "0" };
        fs::write(self.cgroup.join("cgroup.freeze"), value).context("cannot pause the run")
    }

    /// Kills every process in the sandbox, and waits until all are dead.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        // Without `CAP_KILL` the signal is refused, and it is the closed socket that ends init.
        let _ = self.socket.shutdown(Shutdown::Both);
        // The kernel ends the namespace's other processes before it lets init be reaped.
        let _ = self.child.wait();
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Starts init as process 1 of a new PID namespace, with `socket` as its standard input.
fn spawn(socket: UnixStream, handle_dropped: mpsc::Receiver<()>) -> Result<Child> {
    let (result_sender, result) = mpsc::channel();
    // `unshare` affects the calling thread's later children, so it gets a thread to itself.
    thread::Builder::new().spawn(move || {
        let _ = result_sender.send(spawn_from_this_thread(socket));
        let _ = handle_dropped.recv();
    })?;
    result.recv()?.context("cannot make a PID namespace")
}

fn spawn_from_this_thread(socket: UnixStream) -> Result<Child> {
    unshare(CloneFlags::CLONE_NEWPID)?;
    let child = Command::new("/proc/self/exe")
        .arg0("postern")
        .arg(INIT_COMMAND)
        .env_clear()
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(child)
}
