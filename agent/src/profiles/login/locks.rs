//! An agent's own locks on its login, which keep two processes from spending one refresh token.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};

use crate::profiles::{spec::LockSpec, user_paths};

/// The holder of a folder touches it every few seconds. One this old has lost its holder.
const STALE_AFTER: Duration = Duration::from_secs(60);
/// Longer than another process's refresh takes.
const MAX_WAIT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Locks that are held until this is dropped.
pub struct Locks(Vec<Lock>);

enum Lock {
    /// Closing the file releases it.
    File {
        _file: File,
    },
    Folder(PathBuf),
}

impl Locks {
    pub fn acquire(specs: &[LockSpec], home: &Path) -> Result<Self> {
        let mut locks = Vec::new();
        for spec in specs {
            locks.push(Lock::acquire(spec, home)?);
        }
        Ok(Self(locks))
    }

    /// Shows other processes that the holder is still alive.
    pub fn touch(&self) {
        for lock in &self.0 {
            if let Lock::Folder(path) = lock {
                // At worst another process takes the lock over, after a long wait.
                let _ = File::open(path).and_then(|folder| folder.set_modified(SystemTime::now()));
            }
        }
    }
}

impl Lock {
    fn acquire(spec: &LockSpec, home: &Path) -> Result<Self> {
        let (LockSpec::File(template) | LockSpec::Folder(template)) = spec;
        let path = user_paths::expand(template, home);
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            let attempt = match spec {
                LockSpec::File(_) => try_file(&path),
                LockSpec::Folder(_) => try_folder(&path),
            };
            match attempt.with_context(|| format!("cannot lock {}", path.display()))? {
                Some(lock) => return Ok(lock),
                None => thread::sleep(POLL_INTERVAL),
            }
        }
        bail!("another process holds {}", path.display())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Self::Folder(path) = self {
            // A folder that stays goes stale.
            let _ = fs::remove_dir(path);
        }
    }
}

fn try_file(path: &Path) -> io::Result<Option<Lock>> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock::File { _file: file })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn try_folder(path: &Path) -> io::Result<Option<Lock>> {
    match fs::create_dir(path) {
        Ok(()) => return Ok(Some(Lock::Folder(path.to_owned()))),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let touched_at = path.metadata().and_then(|folder| folder.modified());
    if touched_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_AFTER)) {
        // Another waiter may have been first. The next attempt tells.
        let _ = fs::remove_dir(path);
    }
    Ok(None)
}
