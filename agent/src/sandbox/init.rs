//! The sandbox's first process. When it ends, the kernel ends all other processes of the sandbox.

use std::{
    fs,
    fs::File,
    io,
    io::Write,
    net::Ipv4Addr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::fchown, net::UnixStream},
    },
    process,
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use rustix::{
    fs::{FileType, Mode, fstat, fstatfs},
    process::{Signal, set_parent_process_death_signal, setsid, umask},
};

use super::{
    confine::{become_user, confine},
    control::{self, Answer, Author, Blueprint, Event, Job, Setup, Start},
    mounts::ProvidedFiles,
    probe::probe,
    supervise::supervise,
    terminal::{self, Pty},
    user::User,
};
use crate::sys;

/// For some callers, glibc resolves no IPv4 name unless there is an address besides 127.0.0.1.
const SECOND_LOOPBACK_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// A sandbox that is built, and in which init has no privilege left.
struct Built {
    job: Job,
    streams: [OwnedFd; 3],
    provided_files: ProvidedFiles,
    pty: Option<Pty>,
}

/// Builds the sandbox, and runs its job. Standard input is the socket to the parent, who is told
/// of any error.
pub fn init() -> Result<()> {
    ensure!(process::id() == 1, "this is not a command for users");
    sys::set_cloexec_above_stderr()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);

    let mut built = match build(&socket) {
        Ok(built) => built,
        Err(error) => return control::send(&socket, &control::to_answer::<()>(Err(error))),
    };
    control::send(&socket, &Answer::Ok(()))?;
    let terminal_stream = built.pty.as_ref().map(|pty| pty.stream_number);
    match built.pty.take() {
        Some(pty) => control::send_descriptors(&socket, &[pty.master.as_fd()])?,
        None => control::send_descriptors(&socket, &[])?,
    }

    // The parent sends this message only once the lock is on.
    let start = control::receive(&socket)?;
    let status = run_job(built, start, terminal_stream, &socket);
    control::send(&socket, &Event::Ended(control::to_answer(status)))
}

fn build(socket: &UnixStream) -> Result<Built> {
    let mut streams = control::receive_streams(socket)?;
    let Setup {
        cgroup,
        author,
        mut blueprint,
    } = control::receive(socket)?;

    fs::write(cgroup.join("cgroup.procs"), "0").context("cannot enter the run's cgroup")?;
    setsid()?;
    if matches!(blueprint.job, Job::Command(_)) {
        for stream in &streams {
            check_stream(stream)?;
            if author == Author::Root {
                give_pipe_to(&blueprint.user, stream)?;
            }
        }
    }
    become_user(&blueprint.user, author).context("cannot give up root")?;
    let provided_files = isolate(&mut blueprint)?;
    confine(&blueprint.mounts)?;
    // With no capability, as the caller's mounts decide what `/dev/ptmx` is.
    let pty = terminal::replace_terminals(&mut streams).context("cannot make a terminal")?;
    // A frozen init would not notice its socket closing. A change of user clears this setting.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(Built {
        job: blueprint.job,
        streams,
        provided_files,
        pty,
    })
}

/// Moves this process into new namespaces, and sets up its mounts.
fn isolate(blueprint: &mut Blueprint) -> Result<ProvidedFiles> {
    // Before `unshare`, as the list of sockets is that of the current network namespace.
    blueprint.mounts.hide_sockets()?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC)
        .context("cannot make namespaces")?;
    sys::bring_up_loopback(SECOND_LOOPBACK_ADDRESS).context("cannot bring up loopback")?;

    let callers_umask = umask(Mode::from_raw_mode(0o022));
    let provided_files = blueprint.mounts.build(&blueprint.user)?;
    umask(callers_umask);
    Ok(provided_files)
}

fn check_stream(stream: &OwnedFd) -> Result<()> {
    let file_type = FileType::from_raw_mode(fstat(stream)?.st_mode);
    ensure!(
        !file_type.is_dir(),
        "one of the three streams is a folder, which would lead out of the sandbox"
    );
    Ok(())
}

/// The command must own a pipe to open it again, as in `> /dev/stdout`.
fn give_pipe_to(user: &User, stream: &OwnedFd) -> Result<()> {
    const PIPEFS_MAGIC: u32 = 0x5049_5045;
    if fstatfs(stream)?.f_type as u32 == PIPEFS_MAGIC {
        fchown(stream, Some(user.uid), None)?;
    }
    Ok(())
}

/// Returns the job's exit status.
fn run_job(
    built: Built,
    start: Start,
    terminal_stream: Option<i32>,
    socket: &UnixStream,
) -> Result<u8> {
    for (name, mut file) in built.provided_files {
        if let Some(contents) = start.files.get(&name) {
            file.write_all(&hex::decode(contents)?)?;
        }
    }
    match built.job {
        Job::Command(words) => supervise(
            &words,
            start.environment,
            built.streams,
            terminal_stream,
            socket,
        ),
        Job::Probe => {
            let [_, stdout, _] = built.streams;
            serde_json::to_writer(File::from(stdout), &probe())?;
            Ok(0)
        }
    }
}
