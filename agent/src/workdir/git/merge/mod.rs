//! The three-way merge between one real git folder and its private copy.
//!
//! The user's changes go into the copy as they are. The run's changes come out only if the
//! allow-lists have them. When both sides have changed one thing, the user's side stands.

mod config;
mod files;
mod index;
mod objects;
mod pair;
mod refs;

use std::{collections::BTreeSet, io, os::unix::ffi::OsStrExt, path::Path};

pub use index::merge as merge_index;
pub use pair::{Base, NewGitlinks, Pair, Phase};
use rustix::fs::FileType;

use super::{
    format::{
        config::CONFIG_FILES,
        refs::{HEAD, PACKED_REFS},
    },
    layout::MAX_POINTER_BYTES,
    masks::LOCKED_FILE,
    rules::files::{ALTERNATES, DANGEROUS, OPERATION_FOLDERS, OUTSIDE_FOLDER, STORE_FOLDER},
};
use crate::{
    stamp::Stamp,
    workdir::{
        folder::Folder,
        tree::{self, Listing},
        writable::Writable,
    },
};

/// The folders whose files are merged.
const MERGED_FOLDERS: [&str; 4] = ["refs", "logs", "info", "reftable"];
/// The folders that get into a copy in a way of their own.
const SPECIAL_FOLDERS: [&str; 5] = ["objects", "lfs", "modules", "worktrees", STORE_FOLDER];
/// These change how git sees the history, and are not merged.
const UNKEPT_FILES: [&str; 3] = [
    "info/grafts",
    "objects/info/http-alternates",
    "BISECT_START",
];

/// The files of both sides, as the last complete merge saw them.
#[derive(Default)]
pub struct Seen {
    outside: Listing,
    inside: Listing,
}

/// Fills an empty copy.
pub fn seed(pair: &mut Pair) -> io::Result<()> {
    let listing = list(&pair.outside)?;
    for file in CONFIG_FILES {
        config::seed(pair, file)?;
    }
    let mut carried = BTreeSet::from(["info/exclude", "info/attributes", LOCKED_FILE]);
    for (path, stamp) in &listing {
        let Some(name) = path.to_str() else {
            continue;
        };
        if files::carried_kind(pair, name).is_some() && stamp.kind == FileType::RegularFile {
            carried.insert(name);
        } else if is_extra(name) {
            copy_extra(pair, path, stamp)?;
        }
    }
    for name in carried {
        let is_link = listing.get(Path::new(name)).map(|it| it.kind) == Some(FileType::Symlink);
        if !is_link {
            files::seed(pair, name)?;
        }
    }
    index::seed(pair)?;
    if pair.outside.has("objects") {
        let real_objects = pair.path.join(OUTSIDE_FOLDER).join("objects");
        let line = [real_objects.as_os_str().as_bytes(), b"\n"].concat();
        pair.inside.create(ALTERNATES, &line)?;
        pair.inside.make_subfolder("objects/pack")?;
    }
    refs::seed(pair)
}

/// Whether `name` is at the top of a git folder and is never merged, as the hooks are.
fn is_extra(name: &str) -> bool {
    let lists: [&[&str]; 5] = [
        &MERGED_FOLDERS,
        &SPECIAL_FOLDERS,
        &OPERATION_FOLDERS,
        &CONFIG_FILES,
        &[HEAD, PACKED_REFS, index::INDEX, OUTSIDE_FOLDER],
    ];
    let is_listed = lists.iter().any(|list| list.contains(&name));
    !is_listed && !name.contains('/') && !name.ends_with(".lock")
}

/// Hooks and other tools keep files in a git folder. The run gets those that are not too large.
fn copy_extra(pair: &Pair, path: &Path, stamp: &Stamp) -> io::Result<()> {
    let result = if !stamp.is_folder() {
        tree::copy_entry(&pair.outside, &pair.inside, path, stamp)
    } else if pair.outside.has(path.join(".git")) {
        // A bare repository may have its worktrees inside it.
        Ok(())
    } else {
        let source = pair.outside.subfolder(path)?;
        tree::copy(&source, &pair.inside.make_subfolder(path)?)
    };
    match result {
        Err(error) if path == Path::new("hooks") => Err(error),
        _ => Ok(()),
    }
}

/// Whether a worktree that the run made lies where it will outlast the run.
pub fn is_lasting_worktree(inside: &Folder, git_dir: &Path, writable: &Writable) -> bool {
    let location = inside.read("gitdir", MAX_POINTER_BYTES);
    let content = location.ok().flatten().unwrap_or_default();
    files::is_writable_location(&content, git_dir, writable)
}

/// Merges whatever has changed since `seen`.
pub fn merge(mut pair: Pair, seen: &mut Seen) -> io::Result<()> {
    if pair.base.shares_reftable {
        remove_strays_in_reftable(&pair)?;
    }
    let now = Seen {
        outside: list(&pair.outside)?,
        inside: list(&pair.inside)?,
    };
    let mut changed = changed_paths(&seen.outside, &now.outside);
    changed.extend(changed_paths(&seen.inside, &now.inside));
    if changed.is_empty() {
        return Ok(());
    }

    // Without its objects, an index or a reflog would damage the real repository.
    objects::carry(&pair)?;
    for file in CONFIG_FILES {
        if changed.contains(file) {
            let result = config::merge(&mut pair, file);
            pair.settle(file, result);
        }
    }
    // The base may know of a file that both listings lack. It goes first, like every file that may
    // have been deleted, as `a` may be in the way of `a/b`.
    let mut paths: Vec<String> = pair.base.files.keys().cloned().collect();
    paths.retain(|path| changed.contains(&**path) || !now.inside.contains_key(Path::new(path)));
    let new_paths = changed
        .iter()
        .filter(|it| !pair.base.files.contains_key(**it));
    paths.extend(new_paths.map(|path| path.to_string()));
    for path in paths {
        if let Some(kind) = files::carried_kind(&pair, &path) {
            let result = files::merge(&mut pair, &path, kind);
            pair.settle(&path, result);
        }
    }
    if changed.contains(index::INDEX) {
        let result = index::merge(&mut pair);
        pair.settle(index::INDEX, result);
    }
    let result = refs::merge(&mut pair);
    pair.settle("refs", result);
    if pair.has_ended() {
        report_unkept_files(&mut pair);
        report_unkept_folders(&mut pair);
    }

    if let Some(failure) = pair.failure {
        return Err(failure);
    }
    *seen = now;
    Ok(())
}

fn list(folder: &Folder) -> io::Result<Listing> {
    tree::list(folder, |path| {
        let mut merged = MERGED_FOLDERS.iter().chain(&OPERATION_FOLDERS);
        merged.any(|top| path.starts_with(top)) && path != Path::new("logs/refs/remotes")
    })
}

/// The files that were added, changed or removed.
fn changed_paths<'a>(old: &'a Listing, new: &'a Listing) -> BTreeSet<&'a str> {
    let files = old.iter().chain(new).filter(|(_, it)| !it.is_folder());
    let changed = files.filter(|(path, _)| old.get(*path) != new.get(*path));
    changed.filter_map(|(path, _)| path.to_str()).collect()
}

/// The run writes to the real `reftable` folder, where it could plant a link or a repository.
fn remove_strays_in_reftable(pair: &Pair) -> io::Result<()> {
    let folder = pair.outside.subfolder("reftable")?;
    folder.grant_owner_access()?;
    for entry in folder.entries()? {
        if entry.is_folder() {
            tree::remove(&pair.path.join("reftable").join(entry.name))?;
        } else if entry.kind != FileType::RegularFile || entry.name.eq_ignore_ascii_case(HEAD) {
            folder.remove(entry.name)?;
        }
    }
    Ok(())
}

/// Tells the user of each folder that another tool has made in the copy.
fn report_unkept_folders(pair: &mut Pair) {
    for entry in pair.inside.entries().unwrap_or_default() {
        let name = entry.name.to_string_lossy();
        let is_unknown = is_extra(&name) && !DANGEROUS.contains(&&*name);
        if entry.is_folder() && is_unknown && !pair.outside.has(&entry.name) {
            pair.drop_file(&entry.name);
        }
    }
}

/// Tells the user of hooks and the like, which nothing carries out.
fn report_unkept_files(pair: &mut Pair) {
    for name in DANGEROUS.into_iter().chain(UNKEPT_FILES) {
        let path = Path::new(name);
        if let Ok(copy) = pair.inside.subfolder(path) {
            let original = pair.outside.subfolder(path).ok();
            for file in tree::differences(&copy, original.as_ref()).unwrap_or_default() {
                if file.extension().is_none_or(|it| it != "sample") {
                    pair.drop_file(path.join(file));
                }
            }
        } else if pair.inside.has(path)
            && tree::content(&pair.inside, path) != tree::content(&pair.outside, path)
        {
            pair.drop_file(path);
        }
    }
}
