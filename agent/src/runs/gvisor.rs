//! Recognising the processes of a gVisor sandbox, and reading how the sandbox reaches the network.
//!
//! Any process can choose its name and arguments. So a process counts as gVisor's only if the
//! kernel says that it runs the node's own `runsc`, and only then are its arguments believed.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
};

use procfs::{ProcResult, process::Process};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

/// Where `runsc` is installed on a node.
const RUNSC_PATHS: [&str; 5] = [
    "/usr/bin/runsc",
    "/usr/sbin/runsc",
    "/usr/local/bin/runsc",
    "/usr/local/sbin/runsc",
    "/opt/bin/runsc",
];
/// A daemon in a container finds the node's files through process 1.
const NODE_ROOTS: [&str; 2] = ["/", "/proc/1/root"];
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The code that turns a workload's sockets into packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NetworkStack {
    /// The node's kernel, where the cgroup hooks see every socket. gVisor uses it with
    /// `--network=host`.
    #[default]
    Kernel,
    /// gVisor's own stack, which writes whole frames to a veth.
    Netstack,
}

impl NetworkStack {
    pub fn is_kernel(&self) -> bool {
        *self == Self::Kernel
    }
}

/// The reason why the lock cannot hold a gVisor sandbox.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnsupportedSandbox {
    #[error("process {0} is not gVisor's sandbox: give the pid from `runsc create --pid-file`")]
    NotTheSandbox(i32),
    #[error("thread {0} shares a cgroup with a gVisor sandbox, and is not part of it")]
    Stranger(i32),
    #[error("the gVisor sandbox has `{0}`, which the lock cannot hold")]
    Flag(String),
}

/// The copies of `runsc` that only root can have put on the node.
pub struct InstalledRunsc(Vec<Metadata>);

impl InstalledRunsc {
    pub fn find() -> Self {
        let mut files = Vec::new();
        for root in NODE_ROOTS {
            let found = RUNSC_PATHS
                .iter()
                .filter_map(|path| metadata_in(root, path));
            files.extend(found.filter(is_roots_alone));
        }
        Self(files)
    }

    /// Whether `thread` runs one of these very files. In doubt it does not, and gets no exemption.
    pub fn is_program_of(&self, thread: i32) -> bool {
        let Ok(program) = fs::metadata(format!("/proc/{thread}/exe")) else {
            return false;
        };
        self.0
            .iter()
            .any(|file| file.dev() == program.dev() && file.ino() == program.ino())
    }

    /// The process that is gVisor's kernel, if one of `threads` belongs to it.
    ///
    /// The sandbox's children hold the workload's memory, so the workload can write their
    /// arguments. They are all younger than the sandbox.
    pub fn sandbox_among(&self, threads: &[i32]) -> Option<SandboxProcess> {
        let mut candidates = Vec::new();
        for &thread in threads {
            if self.is_program_of(thread)
                && let Ok(process) = Process::new(thread)
                && process.status().is_ok_and(|status| status.tgid == thread)
                && let Ok(arguments) = process.cmdline()
                && is_sandbox(&arguments)
                && let Ok(stat) = process.stat()
            {
                candidates.push(SandboxProcess {
                    pid: thread,
                    arguments,
                    started_at: stat.starttime,
                });
            }
        }
        candidates
            .into_iter()
            .min_by_key(|candidate| (candidate.started_at, candidate.pid))
    }
}

/// The process that is gVisor's kernel.
pub struct SandboxProcess {
    pub pid: i32,
    pub arguments: Vec<String>,
    started_at: u64,
}

fn metadata_in(root: &str, path: &str) -> Option<Metadata> {
    let root = File::open(root).ok()?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    File::from(file).metadata().ok()
}

fn is_roots_alone(file: &Metadata) -> bool {
    file.uid() == 0 && file.mode() & WRITABLE_BY_OTHERS == 0
}

pub fn is_sandbox(arguments: &[String]) -> bool {
    arguments
        .first()
        .is_some_and(|name| name == "runsc-sandbox")
}

/// The job of one of runsc's processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// gVisor's kernel, or one of the children in which it runs the workload's code.
    Sandbox,
    /// The file server, which has an empty network namespace of its own.
    Gofer,
    /// A helper that keeps its capabilities until `start`, unmounts the sandbox's `/proc` and ends.
    Unmounter,
}

impl Role {
    /// `thread` must be known to run runsc.
    pub fn of(thread: &Process) -> ProcResult<Self> {
        let arguments = thread.cmdline()?;
        Ok(match arguments.as_slice() {
            [name, ..] if name == "runsc-gofer" => Self::Gofer,
            [name, command, ..] if name == "/proc/self/exe" && command == "umount" => {
                Self::Unmounter
            }
            _ => Self::Sandbox,
        })
    }
}

/// The stack of the sandbox that has these arguments.
///
/// runsc writes them itself, as `--name=value`, after it has applied the container's annotations.
/// It may leave out a flag that has its default value.
pub fn network_stack(arguments: &[String]) -> Result<NetworkStack, UnsupportedSandbox> {
    let mut stack = NetworkStack::Netstack;
    let mut raw_sockets = None;
    let flags = arguments.iter().skip(1).take_while(|word| *word != "boot");
    for flag in flags {
        let refused = || UnsupportedSandbox::Flag(flag.clone());
        let (name, value) = flag.split_once('=').ok_or_else(refused)?;
        match (name, value) {
            ("--network", "host") => stack = NetworkStack::Kernel,
            ("--network", "sandbox") => stack = NetworkStack::Netstack,
            // With `none` there is no way to the proxy, and a plugin drives a device by itself.
            ("--network", _) => return Err(refused()),
            (_, "false" | "off") => {}
            ("--net-raw", _) => raw_sockets = Some(refused()),
            // The first gives up the sandbox's own isolation. XDP can bypass the veth.
            _ if name.starts_with("--TESTONLY-unsafe") || name.contains("xdp") => {
                return Err(refused());
            }
            // A later gVisor may have other places than the veth to send its frames to.
            _ if name.starts_with("--network-") => return Err(refused()),
            _ => {}
        }
    }
    match (stack, raw_sockets) {
        // No cgroup hook sees the frames of a packet socket.
        (NetworkStack::Kernel, Some(refusal)) => Err(refusal),
        _ => Ok(stack),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_give_the_stack_or_a_refusal() {
        let refused = |flag: &str| Err(UnsupportedSandbox::Flag(flag.into()));
        for (flags, expected) in [
            ("--root=/run/runsc", Ok(NetworkStack::Netstack)),
            ("--network=sandbox", Ok(NetworkStack::Netstack)),
            ("--net-raw=true", Ok(NetworkStack::Netstack)),
            ("--root=--network=host", Ok(NetworkStack::Netstack)),
            ("--EXPERIMENTAL-xdp=off", Ok(NetworkStack::Netstack)),
            ("--network=host --net-raw=false", Ok(NetworkStack::Kernel)),
            ("--net-raw=true --network=host", refused("--net-raw=true")),
            ("--network=none", refused("--network=none")),
            ("--network=plugin", refused("--network=plugin")),
            ("--network-proxy=/s", refused("--network-proxy=/s")),
            ("--network host", refused("--network")),
            ("--EXPERIMENTAL-xdp=ns", refused("--EXPERIMENTAL-xdp=ns")),
            (
                "--TESTONLY-unsafe-nonroot=true",
                refused("--TESTONLY-unsafe-nonroot=true"),
            ),
        ] {
            // What follows `boot` ends with the container's id, which is not a flag.
            let line = format!("runsc-sandbox {flags} boot --bundle=/b --network=host");
            let arguments: Vec<String> = line.split(' ').map(String::from).collect();
            assert_eq!(network_stack(&arguments), expected, "{flags}");
        }
    }
}
