//! Noticing that a file has changed.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use rustix::fs::FileType;

/// What tells one version of a file from the next, without reading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub kind: FileType,
    /// The file's ctime. Unlike its mtime, a run cannot set this back.
    pub changed: SystemTime,
    pub size: u64,
    inode: u64,
    pub mode: u32,
}

impl Stamp {
    pub fn of(status: &Metadata) -> Self {
        let seconds = Duration::from_secs(status.ctime().unsigned_abs());
        let nanoseconds = Duration::from_nanos(status.ctime_nsec().unsigned_abs());
        let changed = SystemTime::UNIX_EPOCH.checked_add(seconds + nanoseconds);
        Self {
            kind: FileType::from_raw_mode(status.mode()),
            changed: changed.unwrap_or_else(SystemTime::now),
            size: status.len(),
            inode: status.ino(),
            mode: status.mode(),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }
}
