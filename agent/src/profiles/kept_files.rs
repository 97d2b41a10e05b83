//! Writing files in a kept folder, where a run may have planted links, or may be planting them now.
//!
//! Each step is relative to an open folder, and none follows a link.

use std::{
    ffi::OsStr,
    fs::File,
    io::{Read, Write},
    os::fd::OwnedFd,
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat},
    io::Errno,
};
use serde_json::Value;

use super::spec::FileSpec;
use crate::files;

/// A larger file of settings counts as damaged.
const MAX_JSON_BYTES: u64 = 16 << 20;
const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// A name in a folder that a run can change.
pub struct KeptFile<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

impl<'a> KeptFile<'a> {
    /// Opens the folders on the way from `root` to `path`, and makes those that are missing.
    pub fn at(root: &Path, path: &'a Path) -> Result<Self> {
        let mut names = path.iter();
        let name = names.next_back().context("a file has no name")?;
        let mut folder = openat(CWD, root, FOLDER_FLAGS, Mode::empty())?;
        for name in names {
            folder = enter(&folder, name)?;
        }
        Ok(Self { folder, name })
    }

    /// Makes the changes in their order, and writes the file unless it stays the same.
    pub fn apply(&self, changes: &[FileSpec]) -> Result<()> {
        let mut patches = Vec::new();
        for change in changes {
            match change {
                FileSpec::Text(_) if self.exists() => {}
                FileSpec::Text(text) => self.replace(text.as_bytes())?,
                FileSpec::Json(members) => patches.push(Value::Object(members.clone())),
            }
        }
        if patches.is_empty() {
            return Ok(());
        }
        let old = self.read_json();
        let mut new = old.clone().unwrap_or_default();
        for patch in &patches {
            json_patch::merge(&mut new, patch);
        }
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        self.replace(&serde_json::to_vec_pretty(&new)?)
    }

    /// Renames a new file into place, which replaces a link and not what it leads to.
    pub fn replace(&self, content: &[u8]) -> Result<()> {
        let temporary = format!(".postern-{}", hex::encode(files::random_bytes::<8>()?));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.folder, &temporary, flags, Mode::from(0o600))?);
        let result = file
            .write_all(content)
            .and_then(|()| Ok(renameat(&self.folder, &temporary, &self.folder, self.name)?));
        if result.is_err() {
            let _ = unlinkat(&self.folder, &temporary, AtFlags::empty());
        }
        Ok(result?)
    }

    fn exists(&self) -> bool {
        statat(&self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// `None` unless it is a plain file with JSON in it.
    fn read_json(&self) -> Option<Value> {
        // Opening a named pipe would otherwise wait for ever.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, self.name, flags, Mode::empty()).ok()?);
        if !file.metadata().ok()?.is_file() {
            return None;
        }
        let mut bytes = Vec::new();
        file.take(MAX_JSON_BYTES).read_to_end(&mut bytes).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

fn enter(parent: &OwnedFd, name: &OsStr) -> Result<OwnedFd> {
    match mkdirat(parent, name, Mode::from(0o700)) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    openat(parent, name, FOLDER_FLAGS, Mode::empty())
        .with_context(|| format!("{} is not a folder", name.display()))
}
