//! Finding a container engine's socket among a container's mounts.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use procfs::process::{FDTarget, Process, all_processes};

use crate::sandbox::Share;

/// Where engines listen by default. An engine that systemd starts on demand has no process yet.
const USUAL_SOCKETS: &[&str] = &[
    "/run/buildkit/buildkitd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/docker.sock",
    "/run/podman/podman.sock",
];

/// The programs through whose sockets a container can be started, as `/proc` names them.
const ENGINE_PROGRAMS: &[&str] = &[
    "buildkitd",
    "containerd",
    "containerd-shim",
    "crio",
    "dockerd",
    "podman",
];

/// A Unix socket that has a name in the file system.
struct Socket {
    path: PathBuf,
    /// The number by which `/proc` knows the socket. `None` if it was only found by its name.
    inode: Option<u64>,
}

/// The first of `shares` that is, or holds, an engine's socket, and that socket.
pub fn find_in(shares: &[Share]) -> Result<Option<(&Share, PathBuf)>> {
    let mut sockets = bound_sockets()?;
    let shared_paths = shares.iter().map(|share| share.path.as_path());
    for path in USUAL_SOCKETS.iter().map(Path::new).chain(shared_paths) {
        let path = path.to_owned();
        sockets.push(Socket { path, inode: None });
    }
    for socket in sockets {
        if let Some(share) = shares
            .iter()
            .find(|share| socket.is_reachable_through(share))
            && socket.belongs_to_an_engine()
        {
            return Ok(Some((share, socket.path)));
        }
    }
    Ok(None)
}

/// The named sockets of this network namespace, which is the engine's.
fn bound_sockets() -> Result<Vec<Socket>> {
    // Any user can bind a name that is not UTF-8, and must not keep containers from starting.
    let table = fs::read("/proc/net/unix").context("cannot list the node's Unix sockets")?;
    let table = String::from_utf8_lossy(&table);
    let mut sockets: Vec<Socket> = table.lines().filter_map(parse_listening_socket).collect();
    sockets.retain(|socket| socket.path.is_absolute());
    Ok(sockets)
}

/// The columns are the slot, users, protocol, flags, type, state, inode and path.
fn parse_listening_socket(line: &str) -> Option<Socket> {
    const ACCEPTS_CONNECTIONS: &str = "00010000";
    let (columns, path) = line.split_at(line.find('/')?);
    match columns.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, ACCEPTS_CONNECTIONS, _, _, inode] => Some(Socket {
            path: path.into(),
            inode: inode.parse().ok(),
        }),
        _ => None,
    }
}

impl Socket {
    /// Compares files and not paths, as a folder may be mounted in several places.
    fn is_reachable_through(&self, share: &Share) -> bool {
        let Ok(shared) = share.path.metadata() else {
            return false;
        };
        // A socket that is not there yet will be in the mount once its engine starts.
        let path = self.path.canonicalize().unwrap_or(self.path.clone());
        let is_other_file = path.metadata().is_ok_and(|it| !it.file_type().is_socket());
        let mut holders = path.ancestors().filter_map(|path| path.metadata().ok());
        !is_other_file && holders.any(|it| it.dev() == shared.dev() && it.ino() == shared.ino())
    }

    fn belongs_to_an_engine(&self) -> bool {
        let mut usual_names = USUAL_SOCKETS.iter().map(|path| Path::new(path).file_name());
        if usual_names.any(|name| name == self.path.file_name()) {
            return true;
        }
        let (Some(inode), Ok(processes)) = (self.inode, all_processes()) else {
            return false;
        };
        let mut engines = processes.flatten().filter(is_engine);
        engines.any(|engine| holds_socket(&engine, inode))
    }
}

fn is_engine(process: &Process) -> bool {
    let stat = process.stat();
    stat.is_ok_and(|stat| ENGINE_PROGRAMS.contains(&stat.comm.as_str()))
}

fn holds_socket(process: &Process, inode: u64) -> bool {
    let mut descriptors = process.fd().into_iter().flatten().flatten();
    descriptors.any(|it| matches!(it.target, FDTarget::Socket(held) if held == inode))
}
