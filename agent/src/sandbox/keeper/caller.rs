//! Who a keeper's caller is, and the limits under which it runs.

use std::{
    fs,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use procfs::process::{Limit, LimitValue, Process};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::Mode,
    net::sockopt::socket_peercred,
    process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit, umask},
};

use crate::{lock::Hierarchy, sys};

/// The sandbox is made from the keeper's view of the machine. A caller whose view differs in any of
/// these entries of `/proc/PID`, such as one in a container, would get to see more than it does.
const VIEW: [&str; 6] = ["root", "ns/cgroup", "ns/mnt", "ns/net", "ns/pid", "ns/user"];

/// The process at the other end of a keeper's connection, as the kernel reports it.
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    /// These are kept, as a file's mode can deny a group what it grants to others.
    pub groups: Vec<u32>,
    process: Process,
}

impl Caller {
    pub fn of(connection: &UnixStream) -> Result<Self> {
        let credentials = socket_peercred(connection).context("cannot tell who is calling")?;
        let uid = credentials.uid.as_raw();
        ensure!(!credentials.uid.is_root(), "a command cannot run as root");
        let pid = credentials.pid.as_raw_pid();
        let process = Process::new(pid)?;
        check_same_view(pid)?;
        check_not_confined(&process)?;
        // `process` is an open folder. If it still answers, the pid has meant this process all along.
        let is_the_peer = process.status()?.euid == uid && !has_exited(connection)?;
        ensure!(is_the_peer, "the caller has gone");
        Ok(Self {
            uid,
            gid: credentials.gid.as_raw(),
            groups: sys::peer_groups(connection)?,
            process,
        })
    }

    pub fn cgroup(&self, hierarchy: &Hierarchy) -> Result<PathBuf> {
        hierarchy.folder_of(&self.process)
    }

    /// Gives this process the caller's cgroup, resource limits, priority and umask, all of which
    /// the command inherits. It also takes the keeper out of the daemon's service, which may stop.
    pub fn take_on_circumstances(&self, cgroup: &Path) -> Result<()> {
        fs::write(cgroup.join("cgroup.procs"), "0").context("cannot enter the caller's cgroup")?;

        let limits = self.process.limits()?;
        for (resource, limit) in [
            (Resource::As, limits.max_address_space),
            (Resource::Core, limits.max_core_file_size),
            (Resource::Cpu, limits.max_cpu_time),
            (Resource::Data, limits.max_data_size),
            (Resource::Fsize, limits.max_file_size),
            (Resource::Memlock, limits.max_locked_memory),
            (Resource::Msgqueue, limits.max_msgqueue_size),
            (Resource::Nice, limits.max_nice_priority),
            (Resource::Nofile, limits.max_open_files),
            (Resource::Nproc, limits.max_processes),
            (Resource::Rtprio, limits.max_realtime_priority),
            (Resource::Sigpending, limits.max_pending_signals),
            (Resource::Stack, limits.max_stack_size),
        ] {
            adopt_limit(resource, limit)?;
        }

        // This is refused only if the caller is more favoured than the daemon.
        let _ = setpriority_process(None, self.process.stat()?.nice as i32);
        if let Some(mask) = self.process.status()?.umask {
            umask(Mode::from_raw_mode(mask));
        }
        Ok(())
    }
}

fn check_same_view(pid: i32) -> Result<()> {
    let callers_folder = Path::new("/proc").join(pid.to_string());
    for entry in VIEW {
        let own = Path::new("/proc/self").join(entry).metadata()?;
        let callers = callers_folder.join(entry).metadata()?;
        ensure!(
            own.dev() == callers.dev() && own.ino() == callers.ino(),
            "the daemon starts sandboxes only for callers in its own namespaces, and your \
             /proc/self/{entry} differs: use `sudo postern run` here"
        );
    }
    Ok(())
}

/// Whether the process that connected has ended, so that its pid may now be another's. Before Linux
/// 6.5 this cannot be told, and the check of the uid has to do.
fn has_exited(connection: &UnixStream) -> Result<bool> {
    let process = match sys::peer_pidfd(connection) {
        Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => return Ok(false),
        result => result.context("the caller has gone")?,
    };
    let at_once = Timespec::default();
    Ok(poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&at_once))? > 0)
}

/// The command could not be given the caller's own seccomp filters, Landlock rules or security
/// label. The first two take `no_new_privs`, unless whatever started the daemon has them too.
fn check_not_confined(caller: &Process) -> Result<()> {
    let daemon = Process::new(Process::myself()?.stat()?.ppid)?;
    // The daemon's own service sets `no_new_privs`. A daemon that is process 1 has no parent.
    let starter = Process::new(daemon.stat()?.ppid).unwrap_or(daemon);
    let has_more_limits = caller.status()?.nonewprivs > starter.status()?.nonewprivs;

    let label = security_label(caller);
    let is_enforced = !label.contains("unconfined") && !label.contains("(complain)");
    let has_other_label = is_enforced && label != security_label(&starter);
    ensure!(
        !has_more_limits && !has_other_label,
        "this process is confined, by `no_new_privs`, AppArmor or SELinux, and the daemon would \
         free its command: start it from an ordinary terminal"
    );
    Ok(())
}

/// Empty if the kernel has neither AppArmor nor SELinux.
fn security_label(process: &Process) -> String {
    fs::read_to_string(format!("/proc/{}/attr/current", process.pid)).unwrap_or_default()
}

/// A hard limit is never raised, which the daemon may not be able to do.
fn adopt_limit(resource: Resource, limit: Limit) -> Result<()> {
    let to_number = |value| match value {
        LimitValue::Value(number) => number,
        LimitValue::Unlimited => libc::RLIM_INFINITY,
    };
    let own_maximum = getrlimit(resource).maximum.unwrap_or(libc::RLIM_INFINITY);
    let maximum = to_number(limit.hard_limit).min(own_maximum);
    let adopted = Rlimit {
        current: Some(to_number(limit.soft_limit).min(maximum)),
        maximum: Some(maximum),
    };
    Ok(setrlimit(resource, adopted)?)
}
