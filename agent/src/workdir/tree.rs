//! Listing, copying and removing small trees of files, such as a git folder.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::fs::FileType;

use super::folder::{Folder, unusable};
use crate::{files::if_present, stamp::Stamp};

const MAX_LISTED: usize = 500_000;
const MAX_DEPTH: usize = 64;
const MAX_COPIED_FILES: usize = 500;
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// Files and folders by their relative paths.
pub type Listing = BTreeMap<PathBuf, Stamp>;

/// Whether `path` is there, and was made, written or renamed at `time` or later.
pub fn has_changed_since(path: &Path, time: SystemTime) -> bool {
    let status = path.symlink_metadata();
    status.is_ok_and(|status| Stamp::of(&status).changed >= time)
}

/// Lists what is in `root`, and in each subfolder for which `enters` is true.
pub fn list(root: &Folder, enters: impl Fn(&Path) -> bool) -> io::Result<Listing> {
    list_at_most(MAX_LISTED, root, enters)
}

fn list_at_most(
    limit: usize,
    root: &Folder,
    enters: impl Fn(&Path) -> bool,
) -> io::Result<Listing> {
    let mut listing = Listing::new();
    let mut waiting = vec![PathBuf::new()];
    while let Some(parent) = waiting.pop() {
        let Some(folder) = if_present(root.subfolder(&parent))? else {
            continue;
        };
        for entry in if_present(folder.entries())?.unwrap_or_default() {
            let Some(status) = folder.status(&entry.name)? else {
                continue;
            };
            let path = parent.join(&entry.name);
            if listing.len() == limit || path.iter().count() > MAX_DEPTH {
                return Err(unusable("it holds too many files"));
            }
            if status.is_dir() && enters(&path) {
                waiting.push(path.clone());
            }
            listing.insert(path, Stamp::of(&status));
        }
    }
    Ok(listing)
}

/// Copies a small tree, with its permissions and links. A larger one is [`unusable`].
pub fn copy(source: &Folder, destination: &Folder) -> io::Result<()> {
    let listing = list_at_most(MAX_COPIED_FILES, source, |_| true)?;
    let sizes = listing.values().map(|stamp| stamp.size);
    if sizes.fold(0, u64::saturating_add) > MAX_COPIED_BYTES {
        return Err(unusable("it is too large"));
    }
    for (path, stamp) in &listing {
        copy_entry(source, destination, path, stamp)?;
    }
    Ok(())
}

/// Copies a file or a link, or makes an empty folder. Anything else is left out.
pub fn copy_entry(from: &Folder, to: &Folder, path: &Path, stamp: &Stamp) -> io::Result<()> {
    match stamp.kind {
        FileType::Directory => drop(to.make_subfolder(path)?),
        FileType::Symlink => to.create_link(path, &from.read_link(path)?)?,
        FileType::RegularFile => {
            if let Some(bytes) = from.read(path, MAX_COPIED_BYTES)? {
                let permissions = Permissions::from_mode(stamp.mode & 0o777);
                to.create(path, &bytes)?.set_permissions(permissions)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// A file's bytes, or a link's target.
pub fn content(folder: &Folder, path: &Path) -> Option<Vec<u8>> {
    match folder.read_link(path) {
        Ok(target) => Some(target.into_os_string().into_vec()),
        Err(_) => folder.read(path, MAX_COPIED_BYTES).ok()?,
    }
}

/// The files of `copy` that `original` lacks, or has with other content.
pub fn differences(copy: &Folder, original: Option<&Folder>) -> io::Result<Vec<PathBuf>> {
    let mut different = Vec::new();
    for (path, stamp) in list(copy, |_| true)? {
        let expected = original.and_then(|original| content(original, &path));
        if !stamp.is_folder() && (expected.is_none() || content(copy, &path) != expected) {
            different.push(path);
        }
    }
    Ok(different)
}

/// Removes a tree, even if a run has closed some of its folders.
pub fn remove(path: &Path) -> io::Result<()> {
    if if_present(fs::remove_dir_all(path)).is_ok() {
        return Ok(());
    }
    open_up(&Folder::open(path)?)?;
    fs::remove_dir_all(path)
}

/// Gives the owner back every right to the folders of a tree.
pub fn open_up(root: &Folder) -> io::Result<()> {
    root.grant_owner_access()?;
    let grant = |path: &Path| root.subfolder(path)?.grant_owner_access();
    list(root, |path| grant(path).is_ok())?;
    Ok(())
}
