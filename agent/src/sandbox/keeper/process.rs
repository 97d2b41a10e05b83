//! The keeper itself.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    caller::Caller,
    messages::{Order, VERSION},
};
use crate::{
    lock::{self, Hierarchy},
    sandbox::{
        cgroup_guard::CgroupGuard,
        control::{self, Answer, Author, Blueprint, Job},
        init_process::InitProcess,
    },
};

/// The hidden subcommand that runs a keeper.
pub const KEEPER_COMMAND: &str = "__keep";
/// How long a caller may take to say what it wants.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A sandbox in the keeper's care. The fields are dropped in this order.
struct Kept {
    init: InitProcess,
    terminal: Option<OwnedFd>,
    _cgroup_guard: CgroupGuard,
}

/// Starts a keeper for the caller at the other end of `connection`.
pub fn spawn_keeper(connection: &UnixStream) -> io::Result<Child> {
    Command::new("/proc/self/exe")
        .arg0("postern")
        .arg(KEEPER_COMMAND)
        // The daemon's environment may hold secrets.
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(connection.try_clone()?))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

/// Tells a caller why it gets no keeper.
pub fn refuse_caller(connection: &UnixStream, reason: &str) {
    let _ = control::send(connection, &Answer::<u32>::Err(reason.into()));
}

/// Serves one caller until it goes away. Standard input is the connection to it.
pub fn keep() -> Result<()> {
    lock::check_root()?;
    // A signal for the daemon's terminal or process group must not end a run.
    rustix::process::setsid()?;
    let connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    control::send(&connection, &Answer::Ok(VERSION))?;

    let mut kept = match start_sandbox(&connection) {
        Ok(kept) => kept,
        Err(error) => return control::send(&connection, &control::to_answer::<i32>(Err(error))),
    };
    control::send(&connection, &Answer::Ok(kept.init.pid()))?;
    let terminal = kept.terminal.take();
    let mut descriptors = vec![kept.init.socket.as_fd()];
    descriptors.extend(terminal.as_ref().map(AsFd::as_fd));
    control::send_descriptors(&connection, &descriptors)?;
    drop(terminal);

    while let Ok(order) = control::receive(&connection) {
        let result = match order {
            Order::SetFrozen(is_frozen) => kept.init.set_frozen(is_frozen),
            Order::Kill => {
                kept.init.kill();
                Ok(())
            }
        };
        control::send(&connection, &control::to_answer(result))?;
    }
    Ok(())
}

fn start_sandbox(connection: &UnixStream) -> Result<Kept> {
    let caller = Caller::of(connection)?;
    let callers_cgroup = caller.cgroup(&Hierarchy::find()?)?;
    let cgroup_guard = CgroupGuard::below(&callers_cgroup)?;
    cgroup_guard.set_owner(caller.uid)?;
    // Only now, as the caller may be able to freeze its cgroup, and the guard has taken a lock that
    // every user's runs need.
    caller.take_on_circumstances(&callers_cgroup)?;

    // After that, so that what the caller sends counts against its own memory.
    connection.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let streams = control::receive_streams(connection)?;
    let mut blueprint: Blueprint = control::receive(connection)?;
    connection.set_read_timeout(None)?;
    ensure!(
        matches!(blueprint.job, Job::Command(_)),
        "only a command can be asked for"
    );
    blueprint.user.uid = caller.uid;
    blueprint.user.gid = caller.gid;
    blueprint.user.groups = caller.groups;

    let streams = streams.each_ref().map(AsFd::as_fd);
    let (init, terminal) = InitProcess::start(&cgroup_guard, Author::User, blueprint, streams)?;
    Ok(Kept {
        init,
        terminal,
        _cgroup_guard: cgroup_guard,
    })
}
