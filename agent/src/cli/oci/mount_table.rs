//! Finding the other paths at which the node shows the files of a container's mount.
//!
//! A named volume can be a bind mount of any folder, so its path alone says nothing of its files.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use regex::bytes::{Captures, Regex};

use crate::text::lazy_regex;

/// How the kernel writes a space, tab, newline or backslash in a path.
static OCTAL_ESCAPE: LazyLock<Regex> = lazy_regex!(r"\\([0-3])([0-7])([0-7])");

/// The mounts of the engine's mount namespace, oldest first.
pub struct MountTable(Vec<Mount>);

/// A folder of a file system, and where it is mounted.
struct Mount {
    device: Vec<u8>,
    /// The folder's path within its file system.
    root: PathBuf,
    mount_point: PathBuf,
    is_writable: bool,
}

impl MountTable {
    pub fn read() -> Result<Self> {
        // Any user can mount at a name that is not UTF-8, which `procfs` would fail on.
        let table = fs::read("/proc/self/mountinfo").context("cannot list the node's mounts")?;
        Ok(Self::parse(&table))
    }

    fn parse(table: &[u8]) -> Self {
        let lines = table.split(|&byte| byte == b'\n');
        Self(lines.filter_map(Mount::parse).collect())
    }

    /// The paths outside `path` that show files in or below it. `path` has no symbolic link.
    pub fn other_paths_to(&self, path: &Path) -> Vec<PathBuf> {
        let below = |mount: &&Mount| mount.mount_point.starts_with(path);
        let mut folders: Vec<(&Mount, PathBuf)> = self
            .0
            .iter()
            .filter(below)
            .map(|mount| (mount, mount.root.clone()))
            .collect();
        folders.extend(self.locate(path));

        let mut paths = Vec::new();
        for (holder, folder) in folders {
            let same_device = self.0.iter().filter(|it| it.device == holder.device);
            paths.extend(same_device.filter_map(|mount| mount.path_to(&folder)));
        }
        paths.retain(|other| !other.starts_with(path));
        paths.sort();
        paths.dedup();
        paths
    }

    pub fn writable_mounts_below(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let writable = self.0.iter().filter(|mount| mount.is_writable);
        let mount_points = writable.map(|mount| mount.mount_point.as_path());
        mount_points.filter(move |it| it.starts_with(path) && *it != path)
    }

    /// The mount that has `path`, and the path within that mount's file system.
    fn locate(&self, path: &Path) -> Option<(&Mount, PathBuf)> {
        let holders = self.0.iter().filter(|it| path.starts_with(&it.mount_point));
        // Of several at one place, this takes the last, which covers the others.
        let holder = holders.max_by_key(|it| it.mount_point.as_os_str().len())?;
        let rest = path.strip_prefix(&holder.mount_point).ok()?;
        Some((holder, join(&holder.root, rest)))
    }
}

impl Mount {
    /// The first columns are the mount's id, its parent's, the device, the root, the mount point
    /// and the options.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut columns = line.split(|&byte| byte == b' ').skip(2);
        Some(Self {
            device: columns.next()?.to_vec(),
            root: unescape(columns.next()?),
            mount_point: unescape(columns.next()?),
            is_writable: columns.next()?.starts_with(b"rw"),
        })
    }

    /// Where this mount shows `folder` of its file system, or a part of it.
    fn path_to(&self, folder: &Path) -> Option<PathBuf> {
        if self.root.starts_with(folder) {
            return Some(self.mount_point.clone());
        }
        let rest = folder.strip_prefix(&self.root).ok()?;
        Some(join(&self.mount_point, rest))
    }
}

/// Unlike `Path::join`, this adds no slash for an empty `rest`.
fn join(start: &Path, rest: &Path) -> PathBuf {
    start.components().chain(rest.components()).collect()
}

fn unescape(column: &[u8]) -> PathBuf {
    let bytes = OCTAL_ESCAPE.replace_all(column, |escape: &Captures| {
        let digit = |group: usize| escape[group][0] - b'0';
        [digit(1) * 64 + digit(2) * 8 + digit(3)]
    });
    OsStr::from_bytes(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_found_wherever_else_it_is_mounted() {
        let table = MountTable::parse(
            b"1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:2 / /data rw - ext4 /dev/sda2 rw
3 1 8:1 /home/my\\040keys /volumes/keys rw - ext4 /dev/sda1 rw
4 1 8:2 /node/postern /etc/postern rw - ext4 /dev/sda2 rw
5 1 8:1 /var/lib/postern /project/\xff rw - ext4 /dev/sda1 rw
6 1 0:9 / /run rw - tmpfs tmpfs rw
",
        );
        for (path, others) in [
            ("/volumes/keys", &["/home/my keys"][..]),
            ("/volumes/keys/one", &["/home/my keys/one"]),
            ("/home", &["/volumes/keys"]),
            ("/data/node", &["/etc/postern"]),
            ("/project", &["/var/lib/postern"]),
            ("/data/other", &[]),
            ("/run/user", &[]),
        ] {
            let others: Vec<PathBuf> = others.iter().map(PathBuf::from).collect();
            assert_eq!(table.other_paths_to(Path::new(path)), others, "{path}");
        }
    }
}
