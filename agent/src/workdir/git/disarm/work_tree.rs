//! Disarming a work tree that no mount covers: its `.git` file, and hooks that lie in the tree.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::suspect::{Suspect, is_disarmed};
use crate::{
    stamp::Stamp,
    workdir::{
        folder::Folder,
        git::{
            layout::{self, MAX_POINTER_BYTES, common_dir_of},
            rules::files::is_nested_git_dir,
            sources::{Sources, config_files},
        },
        tree,
        writable::resolve_plainly,
    },
};

const GIT: &str = ".git";

/// `is_users_own` says that the folder's `.git` folder was there before the run.
pub fn disarm(suspect: &mut Suspect, home: &Path, is_users_own: bool) -> io::Result<()> {
    let Some(status) = suspect.folder.status(GIT)? else {
        return Ok(());
    };
    if status.is_dir() {
        let git_dir = suspect.real_path.join(GIT);
        return if is_users_own {
            Ok(())
        } else {
            disarm_hooks(suspect, &git_dir, home)
        };
    }
    let is_old = Stamp::of(&status).changed < suspect.scope.started;
    let content = match suspect.folder.read(GIT, MAX_POINTER_BYTES) {
        Ok(content) => content.unwrap_or_default(),
        Err(_) if is_old => return Ok(()),
        Err(_) => return suspect.set_aside(Path::new(GIT)),
    };
    // Git may be about to write it.
    if content.is_empty() {
        return Ok(());
    }
    let target = layout::parse_git_file(&content);
    if is_old && target.is_none_or(|target| is_unmoved(suspect.path, target)) {
        return Ok(());
    }
    let git_dir = target.and_then(|target| resolve_plainly(suspect.path, target));
    match git_dir.filter(|git_dir| is_guarded(suspect, git_dir)) {
        Some(git_dir) => disarm_hooks(suspect, &git_dir, home),
        None => suspect.set_aside(Path::new(GIT)),
    }
}

/// False if the run may have aimed an old `.git` file elsewhere, by moving its folder.
fn is_unmoved(work_tree: &Path, target: &Path) -> bool {
    match work_tree.join(target).canonicalize() {
        Ok(git_dir) => target.is_absolute() || layout::links_back(&git_dir, work_tree),
        Err(_) => true,
    }
}

/// Whether all that the run can put at `git_dir` is either merged or disarmed.
fn is_guarded(suspect: &Suspect, git_dir: &Path) -> bool {
    match suspect.scope.cover_of(git_dir) {
        Some(cover) => git_dir.strip_prefix(cover).is_ok_and(is_nested_git_dir),
        None => suspect.writable.contains(git_dir),
    }
}

/// With a relative `core.hooksPath`, each new work tree has hooks of its own. They may stay if they
/// are the same as in one of the user's work trees of that repository.
fn disarm_hooks(suspect: &mut Suspect, git_dir: &Path, home: &Path) -> io::Result<()> {
    let common_dir = common_dir_of(git_dir);
    let checkouts = suspect.scope.checkouts.iter();
    let originals: Vec<Folder> = checkouts
        .filter(|checkout| checkout.common_dir == common_dir)
        .filter_map(|checkout| Folder::open(&checkout.work_tree).ok())
        .collect();
    let sources = Sources::of(config_files(git_dir, common_dir, home), home);
    for hooks in sources.hook_folders.iter().chain(&sources.monitors) {
        for file in files_at(&suspect.folder, hooks)? {
            let content = tree::content(&suspect.folder, &file);
            let is_same = |original: &Folder| tree::content(original, &file) == content;
            let is_link = suspect.folder.read_link(&file).is_ok();
            let is_known = content.is_some() && !is_link && originals.iter().any(is_same);
            let is_empty = content.as_ref().is_some_and(Vec::is_empty);
            if !is_known && !is_empty && !is_disarmed(&file) {
                suspect.set_aside(&file)?;
            }
        }
    }
    Ok(())
}

/// The files in the folder at `path`, or else the file or link that is on the way to it.
fn files_at(work_tree: &Folder, path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut reached = PathBuf::new();
    if path.is_absolute() || path.iter().any(|name| name == "..") {
        return Ok(Vec::new());
    }
    for name in path.iter().filter(|name| *name != ".") {
        reached.push(name);
        match work_tree.status(&reached)? {
            Some(status) if status.is_dir() => {
                work_tree.subfolder(&reached)?.grant_owner_access()?
            }
            Some(_) if reached != Path::new(GIT) => return Ok(vec![reached]),
            _ => return Ok(Vec::new()),
        }
    }
    // A git folder's hooks are disarmed with it.
    if reached.starts_with(GIT) && reached.ends_with("hooks") {
        return Ok(Vec::new());
    }
    let listing = tree::list(&work_tree.subfolder(&reached)?, |path| {
        path != Path::new(GIT)
    })?;
    let files = listing.into_iter().filter(|(_, stamp)| !stamp.is_folder());
    Ok(files.map(|(file, _)| reached.join(file)).collect())
}
