//! Merging the files of a git folder that are carried whole, such as reflogs and `MERGE_HEAD`.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind},
    path::Path,
};

use super::pair::{Change, Pair, record};
use crate::{
    text::sha256,
    workdir::{
        folder::{Folder, busy, is_name_taken, unusable},
        git::{
            layout::parse_pointer,
            rules::files::{FileKind, harmless_part, is_list_of_ids, kind_of, lines},
        },
        writable::{Writable, resolve_plainly},
    },
};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The kind of the file at `path`, if it is one that this module carries.
pub fn carried_kind(pair: &Pair, path: &str) -> Option<FileKind> {
    // A run must not add a `reftable` folder to the user's repository: the next run would share it.
    kind_of(path).filter(|kind| *kind != FileKind::Reftable || pair.base.is_new)
}

/// Writes the run's first version of a file.
pub fn seed(pair: &mut Pair, path: &str) -> io::Result<()> {
    let content = pair.outside.read(path, MAX_FILE_BYTES)?;
    let preamble = pair.base.masks.preamble(path);
    if content.is_some() || !preamble.is_empty() {
        let shown = [&preamble, content.as_deref().unwrap_or_default()].concat();
        pair.inside.create(path, &shown)?;
    }
    record(&mut pair.base.files, path, digest(&content));
    Ok(())
}

pub fn merge(pair: &mut Pair, path: &str, kind: FileKind) -> io::Result<()> {
    // These files make sense only as a set, which is at rest only when the run has ended.
    if kind == FileKind::Operation && !pair.has_ended() {
        return Ok(());
    }
    let outside = read(&pair.outside, path)?;
    let shown = read(&pair.inside, path)?;
    let preamble = pair.base.masks.preamble(path);
    let inside = without_preamble(shown.clone(), &preamble);

    let base = pair.base.files.get(path).cloned();
    let mut change = Change::of(base, digest(&outside), digest(&inside));
    let mut agreed = outside.clone();
    if change == Change::Conflict
        && matches!(kind, FileKind::Reflog | FileKind::Shallow)
        && let Some(inside) = &inside
        && is_list_of_ids(inside)
    {
        agreed = Some(join_lines(outside.as_deref().unwrap_or_default(), inside));
        write(&pair.outside, path, outside.as_ref(), agreed.as_ref())?;
        change = Change::Outside;
    }
    match change {
        Change::Agreed => {}
        Change::Inside => {
            agreed = allowed_content(pair, path, kind, &inside, &outside)?;
            write(&pair.outside, path, outside.as_ref(), agreed.as_ref())?;
            if agreed != inside {
                pair.drop_file(path);
            }
        }
        Change::Outside | Change::Conflict if pair.updates_inside() => {
            let content = [&preamble, agreed.as_deref().unwrap_or_default()].concat();
            let new = (agreed.is_some() || !preamble.is_empty()).then_some(&content);
            write(&pair.inside, path, shown.as_ref(), new)?;
        }
        Change::Outside | Change::Conflict => return Ok(()),
    }
    record(&mut pair.base.files, path, digest(&agreed));
    Ok(())
}

/// What the real file may hold, now that the run has changed its own to `inside`.
fn allowed_content(
    pair: &Pair,
    path: &str,
    kind: FileKind,
    inside: &Option<Vec<u8>>,
    outside: &Option<Vec<u8>>,
) -> io::Result<Option<Vec<u8>>> {
    let allowed = match (kind, inside) {
        (FileKind::SharedIndex, _) | (FileKind::WorktreeLocation, None) => None,
        (_, None) => return Ok(None),
        (FileKind::Data, Some(content)) => Some(content.clone()),
        (FileKind::Reflog | FileKind::RootRef | FileKind::Shallow, Some(content)) => {
            is_list_of_ids(content).then(|| content.clone())
        }
        (FileKind::Operation, Some(content)) => {
            let trusted = outside.as_deref().unwrap_or_default();
            harmless_part(Path::new(path), content, trusted)
        }
        (FileKind::WorktreeLocation, Some(content)) => {
            is_writable_location(content, &pair.path, pair.writable).then(|| content.clone())
        }
        (FileKind::Reftable, Some(content)) => {
            let names_other_folder = path.ends_with(".list") && content.contains(&b'/');
            (!names_other_folder).then(|| content.clone())
        }
    };
    let content = allowed.ok_or_else(|| unusable("git could be misled by this file"))?;
    Ok(Some(content))
}

/// Whether the content of a `gitdir` file names a worktree that will outlast the run.
pub fn is_writable_location(content: &[u8], git_dir: &Path, writable: &Writable) -> bool {
    let git_file = parse_pointer(content).and_then(|path| resolve_plainly(git_dir, path));
    git_file.is_some_and(|file| file.ends_with(".git") && writable.contains(&file))
}

/// A folder counts as no file: the reflog of `a/b` may have taken the place of the reflog of `a`.
fn read(folder: &Folder, path: &str) -> io::Result<Option<Vec<u8>>> {
    if folder.subfolder(path).is_ok() {
        return Ok(None);
    }
    folder.read(path, MAX_FILE_BYTES)
}

/// Replaces or removes a file. It fails as busy if the file no longer holds `old`.
fn write(
    folder: &Folder,
    path: &str,
    old: Option<&Vec<u8>>,
    new: Option<&Vec<u8>>,
) -> io::Result<()> {
    // Git appends to a reflog under the lock of its ref.
    let lock = match folder.lock(path.strip_prefix("logs/").unwrap_or(path)) {
        // While the ref `a` is there, git cannot write to `a/b` either.
        Err(error) if error.kind() == ErrorKind::NotADirectory => None,
        result => Some(result?),
    };
    if read(folder, path)?.as_ref() != old {
        return Err(busy());
    }
    if let Some(content) = new {
        folder.remove_if_empty(Path::new(path));
        return match folder.replace(path, content) {
            Err(error) if is_name_taken(&error) => Err(unusable("its name is taken")),
            result => result,
        };
    }
    folder.remove(path)?;
    drop(lock);
    // Git takes even an empty `rebase-merge` for a rebase.
    for parent in Path::new(path).ancestors().skip(1) {
        folder.remove_if_empty(parent);
    }
    Ok(())
}

/// Keeps the entries of both sides, with the user's last. A stash is such an entry, and so is
/// the place where a shallow history ends.
fn join_lines(outside: &[u8], inside: &[u8]) -> Vec<u8> {
    let inside_lines: BTreeSet<&[u8]> = lines(inside).collect();
    let added = lines(outside).filter(|line| !inside_lines.contains(line));
    lines(inside).chain(added).collect::<Vec<_>>().concat()
}

fn without_preamble(content: Option<Vec<u8>>, preamble: &[u8]) -> Option<Vec<u8>> {
    if preamble.is_empty() {
        return content;
    }
    let content = content?;
    let added: BTreeSet<&[u8]> = lines(preamble).collect();
    let own = lines(&content).filter(|line| !added.contains(line));
    Some(own.collect::<Vec<_>>().concat()).filter(|own| !own.is_empty())
}

fn digest(content: &Option<Vec<u8>>) -> Option<String> {
    content.as_ref().map(|bytes| hex::encode(sha256(bytes)))
}
