//! Walking through the folders that a run can write to, which may be very many.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsStr,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    folder::{Entry, Folder},
    tree::has_changed_since,
};

const MAX_WALKED_FOLDERS: usize = 2_000_000;
/// A run waits for the survey, so the survey stops at either of these.
const MAX_SURVEYED_FOLDERS: usize = 2_000;
const MAX_SURVEYED_ENTRIES: usize = 30_000;
/// Build tools and Python's virtual environments mark their folders with these files.
const GENERATED_FOLDER_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// A breadth-first walk, in which the caller chooses the subfolders to enter.
pub struct Walk {
    waiting: VecDeque<PathBuf>,
    entered: usize,
    /// When the run started. A folder that was closed after that is opened again.
    started: SystemTime,
    /// The first folder in which the run may have left something unseen.
    pub missed: Option<PathBuf>,
}

/// The folders nearest to the top, as they were before the run.
pub struct Survey {
    pub folders: BTreeMap<PathBuf, Vec<Entry>>,
    pub is_complete: bool,
}

impl Walk {
    pub fn new(roots: &[PathBuf], started: SystemTime) -> Self {
        Self {
            waiting: roots.iter().cloned().collect(),
            entered: 0,
            started,
            missed: None,
        }
    }

    pub fn add(&mut self, path: PathBuf) {
        self.waiting.push_back(path);
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn next_folder(&mut self) -> Option<PathBuf> {
        self.waiting.pop_front()
    }

    /// Lists a folder. One that cannot be listed has no entries.
    pub fn list(&mut self, path: &Path) -> Vec<Entry> {
        let error = match self.try_to_list(path) {
            Ok(entries) => return entries,
            Err(error) => error,
        };
        let is_harmless = match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => true,
            ErrorKind::PermissionDenied => !has_changed_since(path, self.started),
            _ => false,
        };
        if !is_harmless {
            self.missed.get_or_insert_with(|| path.to_owned());
        }
        Vec::new()
    }

    /// Adds the subfolders of `path` for which `enters` is true to the walk.
    pub fn enter(&mut self, path: &Path, entries: &[Entry], enters: impl Fn(&OsStr) -> bool) {
        for entry in entries {
            if !entry.is_folder() || !enters(&entry.name) {
                continue;
            }
            if self.entered == MAX_WALKED_FOLDERS {
                self.missed.get_or_insert_with(|| path.to_owned());
                return;
            }
            self.entered += 1;
            self.waiting.push_back(path.join(&entry.name));
        }
    }

    fn try_to_list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let folder = Folder::open(path)?;
        match folder.entries() {
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && has_changed_since(path, self.started) =>
            {
                folder.grant_owner_access()?;
                folder.entries()
            }
            result => result,
        }
    }
}

impl Survey {
    pub fn of(roots: &[PathBuf]) -> Self {
        let mut folders = BTreeMap::new();
        let mut entry_count = 0;
        let mut walk = Walk::new(roots, SystemTime::now());
        let mut is_complete = true;
        while let Some(path) = walk.next_folder() {
            let is_full =
                folders.len() >= MAX_SURVEYED_FOLDERS || entry_count >= MAX_SURVEYED_ENTRIES;
            if is_full && !roots.contains(&path) {
                is_complete = false;
                break;
            }
            let entries = walk.list(&path);
            let is_generated = GENERATED_FOLDER_MARKS
                .iter()
                .any(|mark| has_entry(&entries, mark));
            if !is_generated || roots.contains(&path) {
                walk.enter(&path, &entries, is_project_folder);
            }
            entry_count += entries.len();
            folders.insert(path, entries);
        }
        Self {
            folders,
            is_complete,
        }
    }

    /// Whether the survey shows that nothing was at `path`.
    pub fn rules_out(&self, path: &Path) -> bool {
        for step in path.ancestors() {
            if let Some(entries) = step.parent().and_then(|parent| self.folders.get(parent)) {
                let name = step.file_name();
                return !entries.iter().any(|entry| Some(&*entry.name) == name);
            }
        }
        false
    }
}

/// False for the folders that hold git's files and installed packages.
pub fn is_project_folder(name: &OsStr) -> bool {
    name != ".git" && name != "node_modules"
}

/// Ignores case, as some filesystems do.
pub fn has_entry(entries: &[Entry], name: &str) -> bool {
    entries
        .iter()
        .any(|entry| entry.name.eq_ignore_ascii_case(name))
}
