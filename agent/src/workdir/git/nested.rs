//! Following a run that adds a submodule, or adds or removes a worktree.

use std::{io, path::Path};

use super::{
    layout::{common_dir_of, read_pointer},
    masks::LOCKED_FILE,
    merge::{self, Base},
    rules::files::is_nested_git_dir,
};
use crate::workdir::{
    folder::Folder,
    tree,
    writable::{Writable, resolve_plainly},
};

/// Makes a real git folder for the one that the run has made at `name` in its copy, and returns an
/// empty base for the two. `parent` is the base of a worktree's repository.
pub fn adopt(
    repository: &Path,
    copy: &Folder,
    name: &Path,
    parent: Option<&Base>,
    writable: &Writable,
) -> io::Result<Option<Base>> {
    if !is_nested_git_dir(name) || name.to_str().is_none() {
        return Ok(None);
    }
    let real = Folder::open(repository)?;
    let mut base = Base {
        is_new: !real.has(name.join("HEAD")),
        ..Base::default()
    };
    let is_submodule = common_dir_of(name) == name;
    if is_submodule {
        real.make_subfolder(name.join("objects/pack"))?;
        real.make_subfolder(name.join("refs"))?;
        return Ok(Some(base));
    }

    // The user may have given the same name to another worktree.
    let location = name.join("gitdir");
    let is_same = base.is_new || tree::content(copy, &location) == tree::content(&real, &location);
    let git_dir = repository.join(name);
    let is_lasting = merge::is_lasting_worktree(&copy.subfolder(name)?, &git_dir, writable);
    let Some(parent) = parent.filter(|_| is_same && is_lasting) else {
        return Ok(None);
    };
    base.sees_objects = parent.sees_objects;
    real.replace(name.join("commondir"), b"../..\n")?;
    Ok(Some(base))
}

/// Whether `git_dir` belongs to a worktree that the run has really removed. Inside, git can also be
/// made to prune the worktrees that the run cannot see.
pub fn is_removed_worktree(git_dir: &Path, writable: &Writable) -> bool {
    let git_file = read_pointer(&git_dir.join("gitdir"));
    let git_file = git_file.and_then(|file| resolve_plainly(git_dir, &file));
    let is_gone = git_file.is_some_and(|file| writable.contains(&file) && !file.exists());
    is_gone && common_dir_of(git_dir) != git_dir
}

/// Whether `git_dir` belongs to a worktree that is out of the run's reach, and that the user has not
/// locked.
pub fn is_unseen_worktree(git_dir: &Path, writable: &Writable) -> bool {
    let git_file = read_pointer(&git_dir.join("gitdir"));
    let git_file = git_file.and_then(|file| resolve_plainly(git_dir, &file));
    git_file.is_some_and(|file| !writable.contains(&file)) && !git_dir.join(LOCKED_FILE).exists()
}
