//! Refusing a workload that the lock cannot hold.

use std::{
    fmt::Display,
    fs,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    slice,
};

use procfs::{
    ProcError,
    process::{Process, Status},
};
use rustix::thread::CapabilitySet;

use super::{
    gvisor::{self, InstalledRunsc, NetworkStack, Role, UnsupportedSandbox},
    netns,
    network::WorkloadNetwork,
};
use crate::{
    files,
    lock::{Cgroup, Hierarchy, SandboxVeth, UnsupportedNetwork},
};

/// The capabilities that a workload may keep. None of them reaches the network, or lets a process
/// out of its namespaces.
pub const HARMLESS_CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(WRITE_ANY_FILE)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::IPC_LOCK)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SYS_NICE);

/// With any of these, a process can write to any file on a writable mount.
const WRITE_ANY_FILE: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SETUID);

/// The capabilities that gVisor's own processes may keep. gVisor uses the two extra ones to serve
/// files and to trace its children. The workload's system calls never reach the node's kernel.
const GVISOR_CAPABILITIES: CapabilitySet = HARMLESS_CAPABILITIES
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::SYS_PTRACE);

/// Programs that give a workload a kernel of its own, whose sockets the node never sees. A `runsc`
/// gets here only if it is not the node's own.
const OTHER_KERNELS: &[&str] = &[
    "runsc",
    "containerd-shim-runsc",
    "containerd-shim-kata",
    "kata-",
    "qemu-system",
    "cloud-hypervisor",
    "firecracker",
];

/// The reason why the lock cannot hold a workload.
#[derive(Debug, thiserror::Error)]
pub enum UnsupportedWorkload {
    #[error("there is no process {0}")]
    NoProcess(i32),
    #[error(
        "the process has no cgroup of its own in the version 2 hierarchy: its cgroup is the root, \
         or holds Postern"
    )]
    SharedCgroup,
    #[error("the process is in the host's network namespace")]
    HostNetwork,
    #[error("thread {0} is in the same cgroup, and in another network namespace")]
    SeveralNetworks(i32),
    #[error("thread {0} holds or can regain {1}, which the lock cannot hold: drop it")]
    Capabilities(i32, String),
    #[error("thread {0} could leave its cgroup, as it can write to {1}: mount that read-only")]
    WritableCgroups(i32, String),
    #[error(
        "the workload runs under {0} (Kata, a virtual machine, or a gVisor that root has not \
         installed in /usr/bin or /usr/local/bin), whose sockets the lock never sees"
    )]
    OtherKernel(&'static str),
    #[error(transparent)]
    Gvisor(#[from] UnsupportedSandbox),
    #[error(transparent)]
    Network(#[from] UnsupportedNetwork),
    #[error("the workload cannot be inspected: {0}")]
    CannotInspect(String),
}

fn cannot_inspect(error: impl Display) -> UnsupportedWorkload {
    UnsupportedWorkload::CannotInspect(error.to_string())
}

/// The cgroup that the process `pid` is in.
pub fn cgroup_of(pid: i32, hierarchy: &Hierarchy) -> Result<Cgroup, UnsupportedWorkload> {
    let process = Process::new(pid).map_err(|_| UnsupportedWorkload::NoProcess(pid))?;
    let folder = hierarchy.folder_of(&process).map_err(cannot_inspect)?;
    Cgroup::at(folder).map_err(cannot_inspect)
}

/// Checks that no thread in `cgroup` can get around the lock, and that all of them are in the
/// network namespace of `pid`. Returns that network.
pub fn check_isolation(
    cgroup: &Cgroup,
    pid: i32,
    hierarchy: &Hierarchy,
) -> Result<WorkloadNetwork, UnsupportedWorkload> {
    let postern = Process::myself().map_err(cannot_inspect)?;
    let postern_cgroup = hierarchy.folder_of(&postern).map_err(cannot_inspect)?;
    if postern_cgroup.starts_with(&cgroup.path) {
        return Err(UnsupportedWorkload::SharedCgroup);
    }

    let namespace = netns::open(pid).map_err(|_| UnsupportedWorkload::NoProcess(pid))?;
    let netns_inode = namespace.metadata().map_err(cannot_inspect)?.ino();
    let thread_ids = cgroup.threads().map_err(cannot_inspect)?;
    if !thread_ids.contains(&pid) {
        return Err(UnsupportedWorkload::NoProcess(pid));
    }
    if thread_ids.contains(&0) {
        return Err(cannot_inspect(
            "some of it is outside Postern's PID namespace",
        ));
    }
    let mut threads = Vec::new();
    for thread_id in thread_ids {
        match Process::new(thread_id) {
            Ok(thread) => threads.push(thread),
            // A thread that has ended meanwhile needs no check.
            Err(ProcError::NotFound(_)) => {}
            Err(error) => return Err(cannot_inspect(error)),
        }
    }
    let runsc = InstalledRunsc::find();
    let is_gvisor = runsc.is_program_of(pid);
    if !is_gvisor {
        threads.iter().try_for_each(check_not_other_kernel)?;
    }
    if netns::is_host(netns_inode) {
        return Err(UnsupportedWorkload::HostNetwork);
    }

    let bounds = Bounds {
        netns_inode,
        cgroup,
        hierarchy,
    };
    let stack = if is_gvisor {
        check_gvisor(pid, &threads, &runsc, &bounds)?
    } else {
        check_container(&threads, &bounds)?;
        NetworkStack::Kernel
    };
    if stack == NetworkStack::Netstack {
        SandboxVeth::find(namespace.as_fd())?;
    }
    Ok(WorkloadNetwork { namespace, stack })
}

/// The network namespace and the cgroup in which a workload's threads must stay.
struct Bounds<'a> {
    netns_inode: u64,
    cgroup: &'a Cgroup,
    hierarchy: &'a Hierarchy,
}

fn check_container(threads: &[Process], bounds: &Bounds) -> Result<(), UnsupportedWorkload> {
    let lasting_threads = match waiting_runc_leader(threads) {
        Some(leader) => slice::from_ref(leader),
        None => threads,
    };
    check_each(lasting_threads, |thread| {
        check_namespace(thread, bounds)?;
        check_capabilities(thread, HARMLESS_CAPABILITIES)?;
        check_mounts(thread, bounds)
    })
}

/// Checks a cgroup in which `pid` runs the node's runsc, and returns the sandbox's stack. Every
/// other thread must run it too, so that nothing else gains from what gVisor is allowed.
fn check_gvisor(
    pid: i32,
    threads: &[Process],
    runsc: &InstalledRunsc,
    bounds: &Bounds,
) -> Result<NetworkStack, UnsupportedWorkload> {
    let thread_ids: Vec<i32> = threads.iter().map(|thread| thread.pid).collect();
    let sandbox = runsc
        .sandbox_among(&thread_ids)
        .filter(|sandbox| sandbox.pid == pid)
        .ok_or(UnsupportedSandbox::NotTheSandbox(pid))?;
    let stack = gvisor::network_stack(&sandbox.arguments)?;

    check_each(threads, |thread| {
        if !runsc.is_program_of(thread.pid) {
            return Err(UnsupportedSandbox::Stranger(thread.pid).into());
        }
        let role = Role::of(thread).map_err(cannot_inspect)?;
        // The lock refuses every socket in the gofer's namespace, as that one is not enrolled.
        if role != Role::Gofer {
            check_namespace(thread, bounds)?;
        }
        // Capabilities in another user namespace do not reach the node's end of a veth.
        let is_held_by_veth = stack == NetworkStack::Netstack && has_own_user_namespace(thread)?;
        if role != Role::Unmounter && !is_held_by_veth {
            check_capabilities(thread, GVISOR_CAPABILITIES)?;
        }
        check_mounts(thread, bounds)
    })?;
    Ok(stack)
}

/// A thread that ends while it is being checked needs no check.
fn check_each(
    threads: &[Process],
    check: impl Fn(&Process) -> Result<(), UnsupportedWorkload>,
) -> Result<(), UnsupportedWorkload> {
    for thread in threads {
        match check(thread) {
            Err(UnsupportedWorkload::CannotInspect(_) | UnsupportedWorkload::Gvisor(_))
                if has_ended(thread) => {}
            result => result?,
        }
    }
    Ok(())
}

fn has_own_user_namespace(thread: &Process) -> Result<bool, UnsupportedWorkload> {
    let theirs = fs::metadata(format!("/proc/{}/ns/user", thread.pid)).map_err(cannot_inspect)?;
    let ours = fs::metadata("/proc/self/ns/user").map_err(cannot_inspect)?;
    Ok(theirs.ino() != ours.ino())
}

/// Unlike `Process::is_alive`, this does not take a lack of descriptors for the thread's end, which
/// would let the thread go unchecked.
fn has_ended(thread: &Process) -> bool {
    match thread.stat() {
        Ok(stat) => matches!(stat.state, 'Z' | 'X'),
        Err(ProcError::Io(error, _)) => !files::is_io_shortage(&error),
        Err(_) => true,
    }
}

/// The main thread of `runc init`, if all of `threads` belong to that one process.
///
/// Between `create` and `start`, runc has dropped the capabilities of only the thread that will
/// become the container. Its other threads end with that `exec`.
fn waiting_runc_leader(threads: &[Process]) -> Option<&Process> {
    let leader_id = runc_init_process_id(threads.first()?)?;
    let all_are_runc = threads
        .iter()
        .all(|thread| runc_init_process_id(thread) == Some(leader_id));
    if !all_are_runc {
        return None;
    }
    threads.iter().find(|thread| thread.pid == leader_id)
}

/// The id of the thread's process, if the thread is part of `runc init`.
fn runc_init_process_id(thread: &Process) -> Option<i32> {
    if thread.stat().ok()?.comm != "runc:[2:INIT]" {
        return None;
    }
    Some(thread.status().ok()?.tgid)
}

fn check_not_other_kernel(thread: &Process) -> Result<(), UnsupportedWorkload> {
    let arguments = thread.cmdline().unwrap_or_default();
    let path = arguments.first().map_or("", String::as_str);
    let program = path.rsplit('/').next().unwrap_or_default();
    match OTHER_KERNELS
        .iter()
        .find(|name| program.starts_with(**name))
    {
        Some(name) => Err(UnsupportedWorkload::OtherKernel(name)),
        None => Ok(()),
    }
}

fn check_namespace(thread: &Process, bounds: &Bounds) -> Result<(), UnsupportedWorkload> {
    let Some(thread_netns_inode) = netns::inode_of(thread.pid) else {
        return Err(cannot_inspect("a network namespace is out of reach"));
    };
    if thread_netns_inode != bounds.netns_inode {
        return Err(UnsupportedWorkload::SeveralNetworks(thread.pid));
    }
    Ok(())
}

fn check_capabilities(thread: &Process, allowed: CapabilitySet) -> Result<(), UnsupportedWorkload> {
    let status = thread.status().map_err(cannot_inspect)?;
    let excess = reachable_capabilities(&status).difference(allowed);
    if !excess.is_empty() {
        let names = capability_names(excess);
        return Err(UnsupportedWorkload::Capabilities(thread.pid, names));
    }
    Ok(())
}

fn check_mounts(thread: &Process, bounds: &Bounds) -> Result<(), UnsupportedWorkload> {
    let status = thread.status().map_err(cannot_inspect)?;
    for mount in thread.mountinfo().map_err(cannot_inspect)? {
        if mount.fs_type == "cgroup2"
            && mount.mount_options.contains_key("rw")
            && can_leave_cgroup(&status, bounds.cgroup, &mount.root, bounds.hierarchy)
        {
            let mount_point = mount.mount_point.display().to_string();
            return Err(UnsupportedWorkload::WritableCgroups(
                thread.pid,
                mount_point,
            ));
        }
    }
    Ok(())
}

/// The capabilities that a thread holds or can regain. Without `no_new_privs`, running a
/// set-user-id or file-capability program gives it up to the whole bounding set.
fn reachable_capabilities(status: &Status) -> CapabilitySet {
    let through_exec = if has_no_new_privs(status) {
        0
    } else {
        status.capbnd.unwrap_or(u64::MAX) | status.capinh
    };
    CapabilitySet::from_bits_retain(status.capprm | through_exec)
}

fn has_no_new_privs(status: &Status) -> bool {
    status.nonewprivs == Some(1)
}

fn capability_names(capabilities: CapabilitySet) -> String {
    let names: Vec<String> = capabilities
        .iter_names()
        .map(|(name, _)| format!("CAP_{name}"))
        .collect();
    if names.is_empty() {
        return "an unknown capability".into();
    }
    names.join(", ")
}

/// Whether a thread can move out of `cgroup` through a writable mount of the cgroup `mount_root`.
fn can_leave_cgroup(
    status: &Status,
    cgroup: &Cgroup,
    mount_root: &str,
    hierarchy: &Hierarchy,
) -> bool {
    let top = hierarchy
        .folder(mount_root)
        .unwrap_or_else(|_| hierarchy.mount.clone());
    // The cgroup's own subtree is under the lock, so only the cgroups above it matter.
    cgroup
        .path
        .ancestors()
        .skip(1)
        .take_while(|ancestor| ancestor.starts_with(&top))
        .any(|ancestor| can_move_into(status, ancestor))
}

fn can_move_into(status: &Status, cgroup_folder: &Path) -> bool {
    let can_become_root = !has_no_new_privs(status);
    if can_become_root || reachable_capabilities(status).intersects(WRITE_ANY_FILE) {
        return true;
    }
    let user_ids = [status.ruid, status.euid, status.suid];
    fs::metadata(cgroup_folder.join("cgroup.procs"))
        .is_ok_and(|file| user_ids.contains(&file.uid()))
}
