//! Choosing who the command runs as.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd;
use rustix::{
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use serde::{Deserialize, Serialize};

use super::paths::POSTERN_FOLDER;
use crate::text::quoted;

const ROOT: u32 = 0;
const NOBODY: u32 = 65_534;
/// To `setresuid` and `setresgid`, this id means "leave it as it is", which would be root.
const UNCHANGED_ID: u32 = u32::MAX;

// Permission bits, as in one digit of a file's mode.
const WRITE: u32 = 0o2;
const EXECUTE: u32 = 0o1;

/// The unprivileged user as whom a sandbox's job runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups. A user whom root chose has none, as a group such as `disk` or
    /// `docker` is as good as root.
    pub groups: Vec<u32>,
    /// Where the sandbox mounts an empty home for the user.
    pub home: PathBuf,
}

impl User {
    /// `requested` is a name or a uid, and may end in `:GID`. Root's default is the user behind sudo,
    /// or else nobody. Anyone else can be only themselves.
    pub fn choose(requested: Option<&str>) -> Result<Self> {
        if unistd::geteuid().is_root() {
            return Self::chosen_by_root(requested);
        }
        let user = Self::current()?;
        if let Some(requested) = requested {
            let wanted = Self::chosen_by_root(Some(requested))?;
            ensure!(
                wanted.uid == user.uid,
                "only root can run a command as another user: leave --user out"
            );
        }
        Ok(user)
    }

    fn current() -> Result<Self> {
        let mut user = Self::with_uid(unistd::geteuid().as_raw())?;
        user.gid = unistd::getegid().as_raw();
        user.groups = unistd::getgroups()?.into_iter().map(u32::from).collect();
        // A CI job's user often has no entry in the user database.
        if user.home.starts_with(POSTERN_FOLDER)
            && let Some(home) = env::var_os("HOME")
            && let Ok(home) = Path::new(&home).canonicalize()
            && is_real_home(&home, user.uid)
        {
            user.home = home;
        }
        Ok(user)
    }

    /// The uid of the user who called sudo, unless that is root.
    pub fn behind_sudo() -> Option<String> {
        env::var("SUDO_UID").ok().filter(|uid| uid != "0")
    }

    fn chosen_by_root(requested: Option<&str>) -> Result<Self> {
        let behind_sudo = Self::behind_sudo();
        let Some(requested) = requested.or(behind_sudo.as_deref()) else {
            return Self::nobody();
        };
        let (name_or_uid, gid) = match requested.split_once(':') {
            Some((name_or_uid, gid)) => (name_or_uid, Some(gid)),
            None => (requested, None),
        };
        let mut user = Self::with_uid(resolve_uid(name_or_uid)?)?;
        if let Some(gid) = gid {
            user.gid = gid.parse().context("write the user as NAME or UID:GID")?;
        }
        ensure!(
            user.uid != ROOT && user.uid != UNCHANGED_ID && user.gid != UNCHANGED_ID,
            "the command cannot run as root, who owns the machine's files: choose another --user"
        );
        Ok(user)
    }

    pub fn nobody() -> Result<Self> {
        Self::with_uid(NOBODY)
    }

    fn with_uid(uid: u32) -> Result<Self> {
        let mut user = Self {
            name: uid.to_string(),
            uid,
            gid: uid,
            groups: Vec::new(),
            home: Path::new(POSTERN_FOLDER).join("home"),
        };
        let entry = unistd::User::from_uid(uid.into()).context("cannot read the user database")?;
        if let Some(entry) = entry {
            user.name = entry.name;
            user.gid = entry.gid.as_raw();
            if let Ok(home) = entry.dir.canonicalize()
                && is_real_home(&home, uid)
            {
                user.home = home;
            }
        }
        Ok(user)
    }

    /// Does `work` with this user's rights to files, and not root's. Threads and programs that
    /// `work` starts have the same rights.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if !rustix::process::geteuid().is_root() {
            return work();
        }
        // To the kernel, each thread has ids of its own.
        let as_user = || {
            let uid = Uid::from_raw(self.uid);
            let gid = Gid::from_raw(self.gid);
            set_thread_groups(&[])?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            work()
        };
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, as_user)?;
            worker.join().map_err(|_| anyhow!("a thread failed"))?
        })
    }

    pub fn can_enter(&self, folder: &Path) -> bool {
        self.has_permissions(EXECUTE, folder)
    }

    pub fn can_write_in(&self, folder: &Path) -> bool {
        self.has_permissions(WRITE | EXECUTE, folder)
    }

    /// Goes by the file's mode alone, and ignores access control lists.
    fn has_permissions(&self, wanted: u32, path: &Path) -> bool {
        let Ok(file) = path.metadata() else {
            return false;
        };
        let granted = if file.uid() == self.uid {
            file.mode() >> 6
        } else if file.gid() == self.gid || self.groups.contains(&file.gid()) {
            file.mode() >> 3
        } else {
            file.mode()
        };
        granted & wanted == wanted
    }
}

fn resolve_uid(name_or_uid: &str) -> Result<u32> {
    if let Ok(uid) = name_or_uid.parse() {
        return Ok(uid);
    }
    let entry = unistd::User::from_name(name_or_uid)?
        .with_context(|| format!("there is no user {}", quoted(name_or_uid)))?;
    Ok(entry.uid.as_raw())
}

/// A system account's home may be `/` or `/bin`, which must not be covered with an empty folder.
fn is_real_home(home: &Path, uid: u32) -> bool {
    let is_root = home.parent().is_none();
    !is_root
        && home
            .metadata()
            .is_ok_and(|folder| folder.is_dir() && folder.uid() == uid)
}
