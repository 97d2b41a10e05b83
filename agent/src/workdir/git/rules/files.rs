//! The files that a run may leave in a git folder, other than its configuration, index and refs.

use std::path::Path;

use crate::workdir::git::format::refs::{is_object_id, is_ref_name};

/// The folder in a repository where Postern keeps the runs' private copies.
pub const STORE_FOLDER: &str = "postern";
/// Where a run finds the repository's real `objects` and `lfs` folders, read-only.
pub const OUTSIDE_FOLDER: &str = "outside";
pub const ALTERNATES: &str = "objects/info/alternates";
/// The folders in which git keeps an unfinished rebase, `am`, cherry-pick or revert.
pub const OPERATION_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
/// Files and folders that make git run a program, or use another repository.
pub const DANGEROUS: [&str; 4] = ["hooks", "remotes", "branches", "commondir"];

const DATA_FILES: &str = "
    MERGE_MODE MERGE_MSG SQUASH_MSG locked info/attributes info/exclude info/sparse-checkout";

const ROOT_REFS: &str = "
    AUTO_MERGE CHERRY_PICK_HEAD FETCH_HEAD MERGE_AUTOSTASH MERGE_HEAD ORIG_HEAD REBASE_HEAD
    REVERT_HEAD";

/// The files of an unfinished operation that are harmless with any content.
const OPERATION_DATA_FILES: &str = "
    abort-safety allow_rerere_autoupdate amend applying author-script autostash cdate_is_adate
    current-fixups done drop_redundant_commits end final-commit git-rebase-todo.backup head
    head-name ignore_date info interactive keep keep_redundant_commits last message message-fixup
    message-squash messageid msg msgnum next no-reschedule-failed-exec onto orig-head
    original-commit patch quiet quoted-cr rebasing refs-to-delete reschedule-failed-exec
    rewritten rewritten-list rewritten-pending scissors sign signoff squash-onto stopped-sha
    strategy_opts threeway utf8 verbose";

/// Every command of a to-do list but `exec`.
const TODO_COMMANDS: &str = "
    pick p revert edit e reword r fixup f squash s break b label l reset t merge m update-ref u
    noop drop d";

/// Git runs any other strategy as a program.
const MERGE_STRATEGIES: &str = "ort recursive resolve octopus ours subtree";

/// The folders that git or Postern gives a meaning inside a git folder.
const RESERVED_FOLDERS: &str = "
    branches hooks info lfs logs objects refs reftable remotes rebase-apply rebase-merge sequencer
    outside postern .git";

/// The kinds of file that are carried between a private copy and the real git folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Data,
    /// A ref beside `HEAD`, such as `ORIG_HEAD`.
    RootRef,
    /// The list of commits whose parents a shallow clone lacks.
    Shallow,
    Reflog,
    /// Part of an unfinished operation.
    Operation,
    /// A worktree's `gitdir` file, which says where the worktree is.
    WorktreeLocation,
    /// Part of a split index, which is carried only into the run.
    SharedIndex,
    /// Part of a stack of reftables.
    Reftable,
}

pub fn kind_of(path: &str) -> Option<FileKind> {
    let top = path.split('/').next().unwrap_or(path);
    if is_in(DATA_FILES, path) {
        Some(FileKind::Data)
    } else if is_in(ROOT_REFS, path) {
        Some(FileKind::RootRef)
    } else if path == "shallow" {
        Some(FileKind::Shallow)
    } else if let Some(name) = path.strip_prefix("logs/") {
        // A large repository has thousands of these, and they hold nobody's work.
        let is_remote = name.starts_with("refs/remotes/");
        // With a `HEAD` among them, reflogs could pass for a submodule's git folder.
        let is_head = name.to_ascii_uppercase().ends_with("/HEAD");
        (name == "HEAD" || (is_ref_name(name) && !is_remote && !is_head))
            .then_some(FileKind::Reflog)
    } else if OPERATION_FOLDERS.contains(&top) {
        Some(FileKind::Operation)
    } else if path == "gitdir" {
        Some(FileKind::WorktreeLocation)
    } else if path.strip_prefix("sharedindex.").is_some_and(is_object_id) {
        Some(FileKind::SharedIndex)
    } else if let Some(name) = path.strip_prefix("reftable/") {
        let is_table = name.ends_with(".ref") && !name.contains('/');
        (is_table || name == "tables.list").then_some(FileKind::Reftable)
    } else {
        None
    }
}

/// What may be kept of a file of an unfinished operation. The lines of `trusted` are the user's.
pub fn harmless_part(path: &Path, content: &[u8], trusted: &[u8]) -> Option<Vec<u8>> {
    let name = path.file_name()?.to_str()?;
    if path.iter().count() != 2 {
        return None;
    }
    let is_patch = name.bytes().all(|byte| byte.is_ascii_digit());
    let is_harmless: fn(&str) -> bool = match name {
        _ if is_patch || is_in(OPERATION_DATA_FILES, name) => return Some(content.to_vec()),
        "git-rebase-todo" | "todo" => is_harmless_command,
        "opts" => is_harmless_option,
        "strategy" => |line| is_in(MERGE_STRATEGIES, line),
        "update-refs" => |line| is_ref_name(line) || is_object_id(line),
        // These are options for `git apply`, which can write outside the work tree.
        "apply-opt" => |_| false,
        _ => return None,
    };
    let trusted: Vec<&[u8]> = lines(trusted).collect();
    let mut kept = Vec::new();
    for line in lines(content) {
        let text = String::from_utf8_lossy(line);
        if text.trim().is_empty() || is_harmless(text.trim()) || trusted.contains(&line) {
            kept.extend_from_slice(line);
        }
    }
    let is_useless = name == "strategy" && kept != content;
    (!is_useless).then_some(kept)
}

/// Whether every line starts with an object's id. The reflog of a branch that is named `config`
/// must not read as settings. Through an `ORIG_HEAD` that says `ref: NAME`, git would write to any
/// name in the git folder.
pub fn is_list_of_ids(content: &[u8]) -> bool {
    lines(content).all(|line| {
        let first_word = line
            .split(u8::is_ascii_whitespace)
            .next()
            .unwrap_or_default();
        str::from_utf8(first_word).is_ok_and(is_object_id)
    })
}

pub fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

fn is_harmless_command(line: &str) -> bool {
    let command = line.split_whitespace().next().unwrap_or_default();
    line.starts_with('#') || is_in(TODO_COMMANDS, command)
}

fn is_harmless_option(line: &str) -> bool {
    match line.split_once(" = ") {
        Some(("strategy", strategy)) => is_in(MERGE_STRATEGIES, strategy),
        Some(("mainline", parent)) => parent.parse::<u8>().is_ok(),
        Some((name, "true" | "false")) => {
            let is_name = |letter: char| letter.is_ascii_lowercase() || letter == '-';
            name.chars().all(is_name) && name != "strategy"
        }
        _ => line == "[options]",
    }
}

/// Whether `path`, from a git folder, is where git would put a submodule's or a worktree's git
/// folder. Elsewhere, a run could assemble one from files that are each harmless, such as reflogs.
pub fn is_nested_git_dir(path: &Path) -> bool {
    let mut names = path.iter().map(|name| name.to_str().unwrap_or(".git"));
    let mut is_in_module_name = false;
    while let Some(name) = names.next() {
        if name == "modules" || name == "worktrees" {
            if names.next().is_none_or(|first| first == ".git") {
                return false;
            }
            is_in_module_name = name == "modules";
        } else if !is_in_module_name || is_in(RESERVED_FOLDERS, &name.to_ascii_lowercase()) {
            return false;
        }
    }
    !path.as_os_str().is_empty()
}

/// Whether `path` names a loose object, a part of a pack, or a file of Git LFS.
pub fn is_object_file(path: &str) -> bool {
    if let Some(path) = path.strip_prefix("lfs/objects/") {
        let names: Vec<&str> = path.split('/').collect();
        return matches!(names[..], [first, second, id]
            if is_object_id(id) && id.get(..2) == Some(first) && id.get(2..4) == Some(second));
    }
    let Some(path) = path.strip_prefix("objects/") else {
        return false;
    };
    if let Some(pack) = path.strip_prefix("pack/pack-") {
        return pack.split_once('.').is_some_and(|(id, extension)| {
            is_object_id(id) && is_in("pack idx rev mtimes promisor", extension)
        });
    }
    path.split_once('/')
        .is_some_and(|(start, rest)| start.len() == 2 && is_object_id(&format!("{start}{rest}")))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
