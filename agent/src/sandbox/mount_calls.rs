//! The mount operations from which a sandbox's filesystem is built.

use std::{
    ffi::CString,
    fs,
    fs::File,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2},
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree},
};

use crate::sys;

pub const NO_SUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// A recursive bind mount that is not yet attached anywhere. It stays usable after its source path
/// has been covered by another mount.
pub struct DetachedMount(OwnedFd);

impl DetachedMount {
    /// Fails if `source` has a symbolic link in it, which another run may have put there since the
    /// path was chosen.
    pub fn of(source: &Path) -> Result<Self> {
        let context = || format!("cannot take {}", source.display());
        let open_flags = OFlags::PATH | OFlags::CLOEXEC;
        let no_links = ResolveFlags::NO_SYMLINKS;
        let opened =
            openat2(CWD, source, open_flags, Mode::empty(), no_links).with_context(context)?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        Ok(Self(open_tree(opened, "", flags).with_context(context)?))
    }

    pub fn is_folder(&self) -> Result<bool> {
        Ok(FileType::from_raw_mode(fstat(&self.0)?.st_mode).is_dir())
    }

    /// Turns off set-user-id programs and devices, and also writing if `read_only`.
    pub fn restrict(&self, read_only: bool) -> Result<()> {
        Ok(sys::restrict_mounts(self.0.as_fd(), read_only)?)
    }

    /// Mounts a folder at `target`, which is made if it is missing.
    pub fn attach_folder(&self, target: &Path) -> Result<()> {
        if !target.exists() {
            fs::create_dir_all(target)?;
        }
        self.attach(target)
    }

    /// Mounts a file at `target`, which is made if it is missing.
    pub fn attach_file(&self, target: &Path) -> Result<()> {
        if !target.exists() {
            fs::create_dir_all(target.parent().unwrap_or(target))?;
            File::create_new(target)?;
        }
        self.attach(target)
    }

    fn attach(&self, target: &Path) -> Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        Ok(move_mount(&self.0, "", CWD, target, flags)?)
    }
}

/// Mounts an empty, writable folder at `target`.
pub fn mount_tmpfs(target: &Path, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    let options = CString::new(options)?;
    mount(
        "tmpfs",
        target,
        "tmpfs",
        NO_SUID_OR_DEVICES,
        options.as_c_str(),
    )?;
    Ok(())
}

/// Covers `target` with an empty folder that nobody can enter.
pub fn hide_folder(target: &Path) -> Result<()> {
    let flags = NO_SUID_OR_DEVICES | MountFlags::RDONLY;
    Ok(mount(
        "tmpfs",
        target,
        "tmpfs",
        flags,
        c"mode=0,uid=0,gid=0",
    )?)
}

/// Covers `target` with `/dev/null`, which cannot even be opened on a mount without devices.
pub fn hide_file(target: &Path) -> Result<()> {
    let cover = DetachedMount::of(Path::new("/dev/null"))?;
    cover.restrict(true)?;
    cover.attach_file(target)
}

/// Mounts `target` on itself, read-only.
pub fn make_read_only(target: &Path) -> Result<()> {
    let copy = DetachedMount::of(target)?;
    copy.restrict(true)?;
    copy.attach(target)
}
