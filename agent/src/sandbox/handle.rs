//! Controlling a sandbox from outside, whether this process or the daemon has started it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
};

use anyhow::{Result, anyhow};

use super::{
    cgroup_guard::CgroupGuard,
    control::{self, Author, Blueprint, Event, Start},
    init_process::InitProcess,
    keeper::KeeperClient,
    supervise::KILLED,
};

/// A handle to a sandbox. Dropping it kills every process in the sandbox.
pub struct Sandbox {
    parent: Parent,
    /// The process id of init, as this process sees it.
    pid: i32,
    /// The socket to init.
    socket: UnixStream,
    /// The master side of the command's pseudoterminal, if any of its streams was a terminal.
    pub terminal: Option<OwnedFd>,
}

/// The privileged process whose child init is.
enum Parent {
    ThisProcess(InitProcess),
    Keeper(KeeperClient),
}

/// A change in the state of a sandbox's command.
pub enum CommandEvent {
    /// A signal such as Ctrl-Z's has stopped the command.
    Stopped,
    /// The command's exit status, or 128 plus the signal that ended it.
    Ended(Result<u8>),
}

/// The source of a sandbox's [`CommandEvent`]s.
pub struct CommandEvents(UnixStream);

impl Sandbox {
    /// For root. When this returns, the sandbox is built and unprivileged, and its job has not
    /// begun. `streams` become the job's standard input, output and error.
    pub fn create(
        cgroup_guard: &CgroupGuard,
        blueprint: Blueprint,
        streams: [BorrowedFd; 3],
    ) -> Result<Self> {
        let (init, terminal) = InitProcess::start(cgroup_guard, Author::Root, blueprint, streams)?;
        Ok(Self {
            pid: init.pid(),
            socket: init.socket.try_clone()?,
            parent: Parent::ThisProcess(init),
            terminal,
        })
    }

    /// As [`Self::create`], for an ordinary user, who asks the daemon that listens at `socket`.
    pub fn request(socket: &Path, blueprint: Blueprint, streams: [BorrowedFd; 3]) -> Result<Self> {
        let (keeper, started) = KeeperClient::connect(socket, blueprint, streams)?;
        Ok(Self {
            parent: Parent::Keeper(keeper),
            pid: started.pid,
            socket: started.init_socket,
            terminal: started.terminal,
        })
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Starts the job. Call this only once the sandbox is locked.
    pub fn start(
        &self,
        environment: BTreeMap<OsString, OsString>,
        files: BTreeMap<String, Vec<u8>>,
    ) -> Result<CommandEvents> {
        let start = Start {
            environment: environment.into_iter().collect(),
            files: files
                .into_iter()
                .map(|(name, bytes)| (name, hex::encode(bytes)))
                .collect(),
        };
        control::send(&self.socket, &start)?;
        Ok(CommandEvents(self.socket.try_clone()?))
    }

    /// Passes a signal to the command.
    pub fn signal(&self, number: i32) {
        // This fails only once the command has ended.
        let _ = control::send(&self.socket, &number);
    }

    /// Pauses or resumes every process in the sandbox.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        match &self.parent {
            Parent::ThisProcess(init) => init.set_frozen(is_frozen),
            Parent::Keeper(keeper) => keeper.set_frozen(is_frozen),
        }
    }

    /// Kills every process in the sandbox, and waits until all are dead. The cgroup stays.
    pub fn kill(&mut self) {
        match &mut self.parent {
            Parent::ThisProcess(init) => init.kill(),
            Parent::Keeper(keeper) => keeper.kill(),
        }
    }
}

impl CommandEvents {
    /// Waits for the next event. `Ended` is the last.
    pub fn wait(&self) -> CommandEvent {
        match control::receive(&self.0) {
            Ok(Event::Stopped) => CommandEvent::Stopped,
            Ok(Event::Ended(status)) => CommandEvent::Ended(status.map_err(|text| anyhow!(text))),
            // Init had no time to say anything.
            Err(_) => CommandEvent::Ended(Ok(KILLED)),
        }
    }
}
