//! Telling which folders are repositories, and sweeping a whole tree for them.

use std::{
    collections::HashMap,
    ffi::OsStr,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    git_dir::{self, Trusted},
    suspect::Suspect,
    work_tree,
};
use crate::workdir::{
    folder::{Entry, Folder},
    git::{layout::is_git_dir, report::Report, scope::Scope},
    walk::{Survey, Walk, has_entry},
    writable::Writable,
};

const MAX_REMEMBERED: usize = 100_000;

/// Disarms repositories, and remembers what was the user's own in each.
pub struct Disarmer {
    pub scope: Scope,
    writable: Writable,
    home: PathBuf,
    /// By the git folder's device and inode, which a rename keeps.
    trusted: HashMap<(u64, u64), Trusted>,
    /// The repositories that were there before the run, and are not covered.
    old_git_dirs: Vec<PathBuf>,
}

impl Disarmer {
    pub fn new(scope: Scope, writable: Writable, home: &Path) -> Self {
        Self {
            scope,
            writable,
            home: home.to_owned(),
            trusted: HashMap::new(),
            old_git_dirs: Vec::new(),
        }
    }

    /// Takes note of the bare repositories in `survey`, before the run can touch them.
    pub fn remember(&mut self, survey: &Survey) {
        for (path, entries) in &survey.folders {
            if has_entry(entries, "HEAD")
                && let Ok(folder) = Folder::open(path)
                && is_git_dir(&folder)
            {
                let _ = self.load_trusted(&folder, path);
            }
        }
    }

    /// Where a walk of all that the run can write to starts.
    pub fn roots(&self) -> Vec<PathBuf> {
        let mut roots = self.writable.shares.clone();
        let work_trees = self.scope.checkouts.iter().map(|it| &it.work_tree);
        roots.extend(work_trees.filter(|it| self.writable.contains(it)).cloned());
        // Any other is reached from the folder above it.
        roots.retain(|root| {
            let is_reached =
                |parent| self.is_exposed(parent) && self.scope.cover_of(root).is_none();
            self.is_exposed(root) && !root.parent().is_some_and(is_reached)
        });
        roots.sort();
        roots.dedup();
        roots
    }

    /// Whether the run can write to the real folder at `path`, if it can to the one above.
    pub fn is_exposed(&self, path: &Path) -> bool {
        self.writable.contains(path) && !self.scope.covered.iter().any(|it| it == path)
    }

    /// Lists one folder of a walk, and says whether it has to be inspected.
    pub fn visit(&self, walk: &mut Walk, path: &Path) -> bool {
        let entries = walk.list(path);
        walk.enter(path, &entries, |name| self.is_exposed(&path.join(name)));
        may_be_repository(path, &entries)
    }

    /// Disarms all that the run could write to. Returns false if something may have been missed.
    pub fn sweep(&mut self, has_run_ended: bool, report: &mut Report) -> bool {
        let mut walk = Walk::new(&self.roots(), self.scope.started);
        let mut is_complete = true;
        while let Some(path) = walk.next_folder() {
            if self.visit(&mut walk, &path) {
                is_complete &= self.inspect_or_report(&path, &path, has_run_ended, report);
            }
        }
        self.report_missed(walk, report) && is_complete
    }

    /// As [`Self::sweep`], for the folder `source` that is about to be moved to `target`.
    pub fn sweep_before_move(&mut self, source: &Path, target: &Path, report: &mut Report) -> bool {
        let mut walk = Walk::new(&[source.to_owned()], self.scope.started);
        let mut is_complete = true;
        while let Some(path) = walk.next_folder() {
            let entries = walk.list(&path);
            walk.enter(&path, &entries, |_| true);
            if may_be_repository(&path, &entries) {
                let relative = path.strip_prefix(source).unwrap_or(&path);
                let moved_path: PathBuf = target.join(relative).components().collect();
                is_complete &= self.inspect_or_report(&path, &moved_path, true, report);
            }
        }
        self.report_missed(walk, report) && is_complete
    }

    fn inspect_or_report(
        &mut self,
        real_path: &Path,
        path: &Path,
        has_run_ended: bool,
        report: &mut Report,
    ) -> bool {
        let result = self.inspect(real_path, path, has_run_ended, report);
        if let Err(error) = &result {
            report.problems.add(format!(
                "cannot disarm the repository in {}, so do not run git there: {error}",
                self.writable.show(path)
            ));
        }
        result.is_ok()
    }

    fn report_missed(&self, walk: Walk, report: &mut Report) -> bool {
        if let Some(path) = &walk.missed {
            report.problems.add(format!(
                "cannot search {} for new repositories, so do not run git there",
                self.writable.show(path)
            ));
        }
        walk.missed.is_none()
    }

    /// Disarms the folder at `real_path`, which git will find at `path`.
    pub fn inspect(
        &mut self,
        real_path: &Path,
        path: &Path,
        has_run_ended: bool,
        report: &mut Report,
    ) -> io::Result<()> {
        let folder = match Folder::open(real_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            result => result?,
        };
        let mut trusted = None;
        if is_named_git(path) || is_git_dir(&folder) {
            trusted = Some(self.load_trusted(&folder, path)?);
        }
        let is_work_tree = !self.scope.is_checkout(path) && folder.has(".git");
        if is_work_tree && let Ok(git_dir) = folder.subfolder(".git") {
            // A `.git` folder is judged later in a walk, but its age is needed now.
            let _ = self.load_trusted(&git_dir, &path.join(".git"));
        }
        let mut suspect = Suspect {
            folder,
            path,
            real_path,
            has_run_ended,
            scope: &self.scope,
            writable: &self.writable,
            report,
        };
        let mut result = Ok(());
        if let Some(key) = trusted {
            let mut nothing = Trusted::default();
            let trusted = self.trusted.get_mut(&key).unwrap_or(&mut nothing);
            result = git_dir::disarm(&mut suspect, trusted);
        }
        if is_work_tree {
            let is_users_own = self.old_git_dirs.contains(&path.join(".git"));
            result = result.and(work_tree::disarm(&mut suspect, &self.home, is_users_own));
        }
        result
    }

    /// Decides what to trust in a git folder when it is first seen, and returns its key.
    fn load_trusted(&mut self, folder: &Folder, path: &Path) -> io::Result<(u64, u64)> {
        let status = folder.status("")?.ok_or(ErrorKind::NotFound)?;
        let key = (status.dev(), status.ino());
        if !self.trusted.contains_key(&key) && self.trusted.len() < MAX_REMEMBERED {
            let untouched = Trusted::if_untouched(folder, self.scope.started);
            let untouched = untouched.ok().flatten();
            if untouched.is_some() {
                self.old_git_dirs.push(path.to_owned());
            }
            self.trusted.insert(key, untouched.unwrap_or_default());
        }
        Ok(key)
    }
}

/// Whether an entry with this name can turn its folder into a repository.
pub fn is_repository_mark(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("HEAD")
}

fn may_be_repository(path: &Path, entries: &[Entry]) -> bool {
    is_named_git(path) || entries.iter().any(|entry| is_repository_mark(&entry.name))
}

fn is_named_git(path: &Path) -> bool {
    let name = path.file_name();
    name.is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}
