//! A run's private copy of one repository, kept inside the real git folder.
//!
//! ```text
//! .git/postern/RUN-RANDOM/
//!     git/           what the run sees as `.git`
//!     folders/N/     what the run sees as an empty submodule, or as a folder of hooks
//!     base/          the index of each git folder, when the two sides last agreed
//!     state.json     the rest of the base, and what the next run needs if this one is killed
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    layout::{common_dir_of, nested_git_dirs},
    masks::Masks,
    merge::{self, Base, Pair, Phase, Seen},
    nested,
    report::Report,
    rules::files::{OUTSIDE_FOLDER, STORE_FOLDER, is_nested_git_dir},
    scope::Scope,
    state::{PrivateFolder, Purpose, STATE_VERSION, State},
};
use crate::{
    files::random_bytes,
    sandbox::Substitute,
    text::{Name, sha256},
    workdir::{folder::Folder, tree, writable::Writable},
};

const STATE_FILE: &str = "state.json";
const MAX_STATE_BYTES: u64 = 512 << 20;
const COPY: &str = "git";

/// The folder that holds one such copy.
pub struct Store {
    /// The real git folder.
    pub repository: PathBuf,
    pub path: PathBuf,
    pub state: State,
    folder: Folder,
    /// Held for as long as the run's Postern lives.
    _lock: File,
    /// Lets a merge skip the work that the last one did.
    seen: BTreeMap<PathBuf, Seen>,
    saved_state: Vec<u8>,
}

impl Store {
    pub fn create(repository: &Path, run: &Name, scope: Scope) -> Result<Self> {
        let name = format!("{run}-{}", hex::encode(random_bytes::<4>()?));
        let relative_path = Path::new(STORE_FOLDER).join(name);
        let folder = Folder::open(repository)?.make_subfolder(&relative_path)?;
        let path = repository.join(relative_path);
        // The copy is no more open to other users than a private original is.
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        let lock = folder.open_for_locking()?;
        lock.lock()?;
        let state = State {
            version: STATE_VERSION,
            scope,
            is_waiting: false,
            folders: Vec::new(),
            bases: BTreeMap::new(),
        };
        Ok(Self::new(repository, path, folder, lock, state))
    }

    /// The stores in `repository` whose runs were killed, or have left work behind.
    pub fn abandoned(repository: &Path) -> Vec<Self> {
        let paths = store_paths(repository).into_iter();
        paths
            .filter_map(|path| Self::take_over(repository, path).ok())
            .collect()
    }

    /// The paths of the stores in `repository` that a Postern is using.
    pub fn in_use(repository: &Path) -> Vec<PathBuf> {
        let mut paths = store_paths(repository);
        paths.retain(|path| {
            let lock = Folder::open(path).and_then(|folder| folder.open_for_locking());
            lock.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
        });
        paths
    }

    fn take_over(repository: &Path, path: PathBuf) -> Result<Self> {
        let folder = Folder::open(&path)?;
        // A store that has no state yet may be about to be locked by its maker.
        ensure!(folder.has(STATE_FILE), "it has no state");
        let lock = folder.open_for_locking()?;
        lock.try_lock()?;
        let bytes = folder.read(STATE_FILE, MAX_STATE_BYTES)?;
        let state: State = serde_json::from_slice(&bytes.context("it has no state")?)?;
        ensure!(state.version == STATE_VERSION, "another version wrote it");
        Ok(Self::new(repository, path, folder, lock, state))
    }

    fn new(repository: &Path, path: PathBuf, folder: Folder, lock: File, state: State) -> Self {
        Self {
            repository: repository.to_owned(),
            path,
            state,
            folder,
            _lock: lock,
            seen: BTreeMap::new(),
            saved_state: Vec::new(),
        }
    }

    /// Copies the repository with its submodules and worktrees, and returns the mounts that show
    /// the copy to the run.
    pub fn seed(
        &mut self,
        masks_of: impl Fn(&Path) -> Masks,
        writable: &Writable,
    ) -> io::Result<Vec<Substitute>> {
        let mount = |source, target, writable| Substitute {
            source,
            target,
            writable,
        };
        let mut mounts = vec![mount(self.path.join(COPY), self.repository.clone(), true)];
        let mut names = vec![PathBuf::new()];
        names.extend(nested_git_dirs(&Folder::open(&self.repository)?)?);
        for name in names {
            let path = self.real_path(&name);
            let outside = Folder::open(&path)?;
            // `git annex add` would move the user's files into the copy, and they would go with it.
            if outside.has("annex") {
                return Err(io::Error::other("git-annex needs --no-git-guard"));
            }
            let inside = self.folder.make_subfolder(Path::new(COPY).join(&name))?;
            let base = Base {
                sees_objects: true,
                shares_reftable: outside.has("reftable"),
                masks: Masks {
                    locks_worktree: nested::is_unseen_worktree(&path, writable),
                    ..masks_of(&path)
                },
                ..Base::default()
            };
            for (source, is_live) in [("objects", false), ("lfs", false), ("reftable", true)] {
                if outside.has(source) {
                    // This fails for a link, which the mount would follow.
                    outside.subfolder(source)?;
                    let parent = if is_live { "" } else { OUTSIDE_FOLDER };
                    let target = Path::new(parent).join(source);
                    inside.make_subfolder(&target)?;
                    mounts.push(mount(path.join(source), path.join(target), is_live));
                }
            }
            self.state.bases.insert(name.clone(), base);
            let mut report = Report::default();
            let (mut pair, _) = self.pair(&name, Phase::Running, writable, &mut report)?;
            merge::seed(&mut pair)?;
        }
        Ok(mounts)
    }

    /// Makes an empty folder for the run to see at `target`, and returns its real path.
    pub fn add_folder(&mut self, target: &Path, purpose: Purpose) -> io::Result<PathBuf> {
        let path = self.folder_path(self.state.folders.len());
        fs::create_dir_all(&path)?;
        let target = target.to_owned();
        self.state.folders.push(PrivateFolder { target, purpose });
        Ok(path)
    }

    pub fn folder_path(&self, number: usize) -> PathBuf {
        self.path.join("folders").join(number.to_string())
    }

    /// Merges every git folder. It returns the first failure, after it has tried them all.
    pub fn merge(
        &mut self,
        phase: Phase,
        writable: &Writable,
        report: &mut Report,
    ) -> io::Result<()> {
        let copy = self.folder.subfolder(COPY)?;
        if phase != Phase::Running {
            // A merge reports what it leaves out only at the end, so it must look at everything.
            self.seen.clear();
            let _ = tree::open_up(&copy);
        }
        let mut names = BTreeSet::from_iter(self.state.bases.keys().cloned());
        names.extend(nested_git_dirs(&copy)?);
        let mut first_failure = Ok(());
        for name in names {
            let result = self.merge_git_dir(&name, phase, writable, report);
            first_failure = first_failure.and(result);
        }
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if first_failure.as_ref().is_err_and(is_closed) {
            let _ = tree::open_up(&copy);
        }
        self.save().and(first_failure)
    }

    /// Merges only the indexes that hold gitlinks back.
    pub fn merge_held_gitlinks(&mut self, phase: Phase, writable: &Writable) -> io::Result<()> {
        let bases = self.state.bases.iter();
        let holding = bases.filter(|(_, base)| base.holds_gitlinks);
        for name in Vec::from_iter(holding.map(|(name, _)| name.clone())) {
            // The store's own run has reported all else that stays behind.
            let mut report = Report::default();
            let (mut pair, _) = self.pair(&name, phase, writable, &mut report)?;
            merge::merge_index(&mut pair)?;
        }
        Ok(())
    }

    fn merge_git_dir(
        &mut self,
        name: &Path,
        phase: Phase,
        writable: &Writable,
        report: &mut Report,
    ) -> io::Result<()> {
        let path = self.real_path(name);
        let copy = self.folder.subfolder(COPY)?;
        if !self.state.bases.contains_key(name) {
            let parent = self.state.bases.get(common_dir_of(name));
            let Some(base) = nested::adopt(&self.repository, &copy, name, parent, writable)? else {
                if phase != Phase::Running && !is_nested_git_dir(name) {
                    report.dropped.add(writable.show(&path));
                }
                return Ok(());
            };
            self.state.bases.insert(name.to_owned(), base);
        } else if !copy.has(name.join("HEAD")) {
            if is_nested_git_dir(name) && nested::is_removed_worktree(&path, writable) {
                tree::remove(&path)?;
                tree::remove(&self.path.join(base_folder_of(name)))?;
                self.state.bases.remove(name);
                self.seen.remove(name);
            }
            return Ok(());
        }
        if !path.is_dir() {
            return Ok(());
        }
        let (pair, seen) = self.pair(name, phase, writable, report)?;
        merge::merge(pair, seen)
    }

    fn pair<'a>(
        &'a mut self,
        name: &Path,
        phase: Phase,
        writable: &'a Writable,
        report: &'a mut Report,
    ) -> io::Result<(Pair<'a>, &'a mut Seen)> {
        let path = self.real_path(name);
        let seen = self.seen.entry(name.to_owned()).or_default();
        let pair = Pair {
            outside: Folder::open(&self.repository)?.subfolder(name)?,
            inside: self.folder.subfolder(Path::new(COPY).join(name))?,
            base_folder: self.folder.make_subfolder(base_folder_of(name))?,
            base: self.state.bases.entry(name.to_owned()).or_default(),
            path,
            phase,
            writable,
            report,
            failure: None,
        };
        Ok((pair, seen))
    }

    fn real_path(&self, name: &Path) -> PathBuf {
        self.repository.join(name).components().collect()
    }

    pub fn save(&mut self) -> io::Result<()> {
        let state = serde_json::to_vec(&self.state)?;
        if state != self.saved_state {
            self.folder.replace(STATE_FILE, &state)?;
            self.saved_state = state;
        }
        Ok(())
    }

    pub fn remove(self) -> io::Result<()> {
        // The state goes first, so that nobody merges from half a copy.
        self.folder.remove(STATE_FILE)?;
        tree::remove(&self.path)?;
        Folder::open(&self.repository)?.remove_if_empty(Path::new(STORE_FOLDER));
        Ok(())
    }
}

fn store_paths(repository: &Path) -> Vec<PathBuf> {
    let stores = repository.join(STORE_FOLDER);
    let entries = Folder::open(&stores).and_then(|folder| folder.entries());
    let entries = entries.unwrap_or_default().into_iter();
    entries.map(|entry| stores.join(entry.name)).collect()
}

fn base_folder_of(name: &Path) -> PathBuf {
    let digest = sha256(name.as_os_str().as_encoded_bytes());
    Path::new("base").join(hex::encode(digest))
}
