//! What the lock needs of a machine.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    mount::MountFlags,
    thread::{CapabilitySet, capabilities},
};

/// The first long-term kernel that has TCP options from `sock_ops`, namespace cookies and
/// `cgroup.kill`.
const OLDEST_KERNEL: [u32; 2] = [5, 15];
pub const BPFFS: &str = "/sys/fs/bpf";

pub fn check_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "Postern needs root to attach its lock: run it with sudo"
    );
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    ensure!(
        capabilities(None)?.effective.contains(needed),
        "Postern needs CAP_SYS_ADMIN and CAP_NET_ADMIN, and this root lacks them"
    );
    Ok(())
}

pub fn check_kernel() -> Result<()> {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let version = release
        .split(|character: char| !character.is_ascii_digit())
        .map_while(|number| number.parse::<u32>().ok());
    let [major, minor] = OLDEST_KERNEL;
    ensure!(
        version.ge(OLDEST_KERNEL),
        "the lock needs Linux {major}.{minor} or later, and this is {release}"
    );
    Ok(())
}

/// The folder for Postern's pins. Mounts bpffs in its usual place, if nothing has.
pub fn pin_root() -> Result<PathBuf> {
    // Two first starts at once would otherwise mount one over the other.
    let _mount_guard = lock_folder("/sys/fs").context("cannot open /sys/fs: is sysfs mounted?")?;
    if !is_bpffs_mounted()? {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        rustix::mount::mount("bpf", BPFFS, "bpf", flags, c"mode=700")
            .with_context(|| format!("cannot mount bpffs at {BPFFS}"))?;
    }
    Ok(Path::new(BPFFS).join("postern"))
}

/// Waits for an exclusive file lock, which lasts until the returned file is dropped.
fn lock_folder(path: &str) -> io::Result<File> {
    let folder = File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

pub fn is_bpffs_mounted() -> Result<bool> {
    let mounted = rustix::fs::statfs(BPFFS)
        .with_context(|| format!("{BPFFS} is missing: this kernel has no eBPF"))?;
    Ok(mounted.f_type as u32 == libc::BPF_FS_MAGIC as u32)
}
