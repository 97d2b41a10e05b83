//! How git gets from a work tree to its git folder, and from there to the folder that a
//! repository's worktrees have in common. See `gitrepository-layout(5)`.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::format::{config::Config, refs::HEAD};
use crate::workdir::folder::{Folder, read_file};

pub const MAX_POINTER_BYTES: u64 = 4096;

/// A work tree and its repository.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkout {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    /// The same as `git_dir`, except for a linked worktree.
    pub common_dir: PathBuf,
}

/// True for every folder that git takes for a git folder, and for a few that it does not.
pub fn is_git_dir(folder: &Folder) -> bool {
    let has_folders = folder.has("commondir") || (folder.has("objects") && folder.has("refs"));
    if !has_folders {
        return false;
    }
    match folder.read(HEAD, MAX_POINTER_BYTES) {
        Ok(Some(head)) => {
            let id = head.get(..40);
            head.starts_with(b"ref:") || id.is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
        }
        Ok(None) => false,
        Err(_) => folder.subfolder(HEAD).is_err(),
    }
}

pub fn is_git_dir_at(path: &Path) -> bool {
    Folder::open(path).is_ok_and(|folder| is_git_dir(&folder))
}

/// The repository of a linked worktree, by the place of its git folder. Otherwise `git_dir`.
pub fn common_dir_of(git_dir: &Path) -> &Path {
    let container = git_dir.parent().filter(|it| it.ends_with("worktrees"));
    container.and_then(Path::parent).unwrap_or(git_dir)
}

/// The length in bytes of an object's id in the repository of `git_dir`.
pub fn id_length(git_dir: &Path) -> io::Result<usize> {
    let repository = Folder::open(common_dir_of(git_dir))?;
    Ok(Config::read(&repository, "config")?.id_length())
}

/// The path in a file such as `commondir` or `gitdir`.
pub fn parse_pointer(content: &[u8]) -> Option<&Path> {
    let end = content.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    let path = &content[..=end];
    (!path.contains(&0)).then(|| Path::new(OsStr::from_bytes(path)))
}

/// The path in a `.git` file.
pub fn parse_git_file(content: &[u8]) -> Option<&Path> {
    parse_pointer(content.strip_prefix(b"gitdir: ")?)
}

pub fn read_pointer(file: &Path) -> Option<PathBuf> {
    let content = read_file(file, MAX_POINTER_BYTES).ok()??;
    parse_pointer(&content).map(Path::to_owned)
}

/// Whether `git_dir` names `work_tree` as its own. Anybody can plant a `.git` file, but only
/// somebody who can write to the git folder can make it point back.
pub fn links_back(git_dir: &Path, work_tree: &Path) -> bool {
    let leads_here = |path: &Path| {
        git_dir
            .join(path)
            .canonicalize()
            .is_ok_and(|it| it == work_tree)
    };
    if common_dir_of(git_dir) != git_dir {
        let git_file = read_pointer(&git_dir.join("gitdir"));
        return git_file.is_some_and(|file| file.parent().is_some_and(leads_here));
    }
    let config = Folder::open(git_dir).and_then(|folder| Config::read(&folder, "config"));
    config.is_ok_and(|config| {
        config
            .get("core.worktree")
            .map(Path::new)
            .is_some_and(leads_here)
    })
}

/// The git folders of a repository's submodules and worktrees at any depth, as relative paths.
pub fn nested_git_dirs(repository: &Folder) -> io::Result<Vec<PathBuf>> {
    const CONTAINERS: [&str; 2] = ["modules", "worktrees"];
    const MAX_VISITED: usize = 10_000;

    let mut found = Vec::new();
    let mut waiting: Vec<PathBuf> = CONTAINERS.iter().map(PathBuf::from).collect();
    for _ in 0..MAX_VISITED {
        let Some(path) = waiting.pop() else {
            break;
        };
        let Ok(folder) = repository.subfolder(&path) else {
            continue;
        };
        if folder.has(HEAD) && !CONTAINERS.iter().any(|name| path.ends_with(name)) {
            waiting.extend(CONTAINERS.iter().map(|name| path.join(name)));
            found.push(path);
        } else {
            let subfolders = folder.entries()?.into_iter().filter(|it| it.is_folder());
            waiting.extend(subfolders.map(|entry| path.join(entry.name)));
        }
    }
    found.sort();
    Ok(found)
}
