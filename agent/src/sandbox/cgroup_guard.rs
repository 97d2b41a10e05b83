//! Making a sandbox's cgroup, and removing it and its pins even if their owner is killed.

use std::{
    fs,
    fs::File,
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use procfs::process::Process;

use crate::{
    files,
    lock::{self, Cgroup, Hierarchy},
};

/// This has a claim for each sandbox: a folder with a symbolic link to the sandbox's cgroup. The
/// owner holds a file lock on its claim, so a claim that can be locked has lost its owner.
const CLAIMS_FOLDER: &str = "/run/postern/claims";
const CGROUP_LINK: &str = "cgroup";
/// The file in a claim that has the uid of the ordinary user for whom the sandbox was started.
const OWNER_FILE: &str = "owner";
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The owner of a sandbox's cgroup. Dropping it kills the processes in the cgroup, and removes the
/// cgroup and the lock's pins.
pub struct CgroupGuard {
    pub cgroup: PathBuf,
    /// The folder in bpffs for a lock that serves only this sandbox.
    pub pins: PathBuf,
    claim: PathBuf,
    _claim_lock: File,
}

impl CgroupGuard {
    /// Makes a new cgroup below Postern's own, so that the command stays within its caller's limits.
    pub fn new(hierarchy: &Hierarchy) -> Result<Self> {
        Self::below(&hierarchy.folder_of(&Process::myself()?)?)
    }

    /// Makes a new cgroup in `parent`. Also cleans up after earlier owners that were killed.
    pub(super) fn below(parent: &Path) -> Result<Self> {
        let claims = Path::new(CLAIMS_FOLDER);
        let pin_root = lock::pin_root()?;
        fs::create_dir_all(claims.parent().unwrap_or(claims))?;
        files::create_private_dir(claims)?;
        // Held so that nobody takes a new claim for abandoned before its owner has locked it.
        let _claims_lock = open_locked(claims)?;
        Self::clean_up_abandoned(claims, &pin_root)?;

        let name = format!("postern-{}", hex::encode(files::random_bytes::<6>()?));
        let cgroup = parent.join(&name);
        let claim = claims.join(&name);
        fs::create_dir(&claim)?;
        let claim_lock = open_locked(&claim)?;
        symlink(&cgroup, claim.join(CGROUP_LINK))?;
        let guard = Self {
            cgroup,
            pins: pin_root.join(name),
            claim,
            _claim_lock: claim_lock,
        };
        fs::create_dir(&guard.cgroup)
            .with_context(|| format!("cannot make the cgroup {}", guard.cgroup.display()))?;
        Ok(guard)
    }

    fn clean_up_abandoned(claims: &Path, pin_root: &Path) -> Result<()> {
        for name in files::names_in(claims)? {
            let claim = claims.join(name.as_str());
            if let Ok(claim_lock) = File::open(&claim)
                && claim_lock.try_lock().is_ok()
            {
                let abandoned = Self {
                    cgroup: fs::read_link(claim.join(CGROUP_LINK)).unwrap_or_default(),
                    pins: pin_root.join(name.as_str()),
                    claim,
                    _claim_lock: claim_lock,
                };
                drop(abandoned);
            }
        }
        Ok(())
    }

    /// Notes that the sandbox is for an ordinary user, who may therefore enrol it.
    pub(super) fn set_owner(&self, uid: u32) -> io::Result<()> {
        fs::write(self.claim.join(OWNER_FILE), uid.to_string())
    }

    /// A folder for temporary files, which is removed with the cgroup.
    pub fn scratch(&self) -> &Path {
        &self.claim
    }

    /// The pins go only once the cgroup has gone, so that no live process is ever unlocked.
    fn clean_up(&self) -> io::Result<()> {
        if let Some(cgroup) = files::if_present(Cgroup::at(self.cgroup.clone()))? {
            // Whoever owns the cgroup above may have removed this one meanwhile.
            match kill_and_remove(&cgroup) {
                Err(_) if cgroup.is_gone() => {}
                result => result?,
            }
        }
        files::if_present(fs::remove_dir_all(&self.pins))?;
        files::if_present(fs::remove_dir_all(&self.claim))?;
        Ok(())
    }
}

impl Drop for CgroupGuard {
    fn drop(&mut self) {
        if let Err(error) = self.clean_up() {
            tracing::warn!(
                "cannot remove {}, which the next run will try again: {error}",
                self.cgroup.display()
            );
        }
    }
}

/// The uid of the user for whom a keeper made `cgroup`. `None` for any other cgroup.
pub fn sandbox_owner(cgroup: &Path) -> Option<u32> {
    let claim = Path::new(CLAIMS_FOLDER).join(cgroup.file_name()?);
    if fs::read_link(claim.join(CGROUP_LINK)).ok()? != cgroup {
        return None;
    }
    fs::read_to_string(claim.join(OWNER_FILE))
        .ok()?
        .parse()
        .ok()
}

/// Waits for an exclusive file lock, which lasts until the returned file is dropped.
fn open_locked(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

fn kill_and_remove(cgroup: &Cgroup) -> io::Result<()> {
    fs::write(cgroup.path.join("cgroup.kill"), "1")?;
    let started_at = Instant::now();
    loop {
        // Children first. A cgroup cannot be removed until its processes have died.
        let removed = cgroup.subtree()?.iter().rev().try_for_each(fs::remove_dir);
        if removed.is_ok() || started_at.elapsed() > KILL_TIMEOUT {
            return removed;
        }
        thread::sleep(KILL_POLL_INTERVAL);
    }
}
