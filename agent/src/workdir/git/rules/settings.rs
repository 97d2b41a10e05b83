//! The git settings that a run may leave behind.

use std::path::Path;

use crate::workdir::{
    folder::read_file,
    git::{
        format::refs::is_ref_name,
        layout::{MAX_POINTER_BYTES, parse_git_file},
    },
    writable::{Writable, resolve_plainly},
};

/// Settings that are harmless with any value. `*` stands for a subsection or, at the end, for the
/// rest of the key.
const HARMLESS: &str = "
    advice.* color.* column.* user.name user.email author.name author.email committer.name
    committer.email init.defaultbranch
    core.abbrev core.autocrlf core.eol core.filemode core.ignorecase core.logallrefupdates
    core.longpaths core.precomposeunicode core.quotepath core.safecrlf core.sparsecheckout
    core.sparsecheckoutcone core.symlinks core.untrackedcache core.whitespace
    branch.autosetupmerge branch.autosetuprebase branch.sort branch.*.description branch.*.rebase
    branch.*.gh-merge-base branch.*.vscode-merge-base
    remote.*.gh-resolved remote.*.prune remote.*.tagopt
    submodule.active submodule.*.active submodule.*.ignore
    diff.algorithm diff.renames fetch.prune gc.auto gc.autodetach maintenance.auto
    merge.conflictstyle merge.ff pull.ff pull.rebase push.autosetupremote push.default
    push.followtags rebase.autosquash rebase.autostash rebase.updaterefs rerere.enabled
    status.showuntrackedfiles tag.sort index.version
    lfs.repositoryformatversion lfs.*.access lfs.*.locksverify";

/// Settings that say what kind of repository this is. Changing them would break the user's.
const FOR_NEW_REPOSITORIES: &str = "
    core.bare core.sharedrepository extensions.objectformat extensions.relativeworktrees
    receive.denycurrentbranch receive.denynonfastforwards
    remote.*.mirror remote.*.partialclonefilter remote.*.promisor";

/// Settings that run no program of the run's choice, and that the user would not want changed in a
/// repository of their own. Scripts set them in the repositories that they clone.
const FOR_THE_RUNS_OWN_USE: &str = "
    commit.gpgsign tag.gpgsign push.gpgsign gpg.format user.signingkey user.useconfigonly
    core.bigfilethreshold core.commentchar core.compression core.fscache core.preloadindex
    fetch.fsckobjects fetch.parallel fetch.prunetags fetch.recursesubmodules submodule.recurse
    http.extraheader http.*.extraheader http.lowspeedlimit http.lowspeedtime http.postbuffer
    http.version protocol.version push.pushoption transfer.fsckobjects
    lfs.concurrenttransfers lfs.fetchexclude lfs.fetchinclude lfs.locksverify
    log.date log.decorate pack.threads pack.windowmemory";

/// Settings that a run may switch off, in a repository that it made.
const OFF_SWITCHES: &str = "core.fsmonitor index.sparse";

/// What `git lfs install --local` sets, with and without `--skip-smudge`.
const LFS_FILTER: [(&str, &str); 6] = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.process", "git-lfs filter-process --skip"),
    ("filter.lfs.required", "true"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge --skip -- %f"),
];

const URLS: &str = "remote.*.url remote.*.pushurl submodule.*.url";
const REMOTE_NAMES: &str = "branch.*.remote branch.*.pushremote remote.pushdefault";
const REFSPECS: &str = "remote.*.fetch remote.*.push";

/// Whether a run may give `key` this value, in a repository of its own if `is_new`.
pub fn is_allowed(key: &str, value: &str, is_new: bool) -> bool {
    // The parser puts U+FFFD for bytes that are not UTF-8.
    let is_odd = |letter: char| letter == '\u{fffd}' || (letter.is_control() && letter != '\n');
    // A remote's or a branch's name must not pass for an option.
    if key.contains(is_odd) || value.contains(is_odd) || key.contains(".-") {
        return false;
    }
    if remote_of(key).is_some_and(|name| !is_remote_name(name)) {
        return false;
    }
    if is_in(URLS, key) {
        is_network_url(value)
    } else if is_in(REMOTE_NAMES, key) {
        is_plain_name(value) || value == "." || is_network_url(value)
    } else if is_in(REFSPECS, key) {
        is_refspec(value)
    } else if is_in("branch.*.merge", key) {
        is_ref_name(value)
    } else if is_in("submodule.*.update", key) {
        matches!(value, "checkout" | "rebase" | "merge" | "none")
    } else if is_in("submodule.*.branch", key) {
        is_ref_name(&format!("refs/heads/{value}")) && !value.starts_with('-')
    } else if key == "core.repositoryformatversion" {
        value == "1" || (is_new && value == "0")
    } else if key == "extensions.refstorage" {
        is_new && matches!(value, "files" | "reftable")
    } else if key == "extensions.worktreeconfig" {
        value == "true"
    } else if is_in(OFF_SWITCHES, key) {
        is_new && value == "false"
    } else if key == "lfs.url" {
        is_new && is_network_url(value)
    } else {
        let is_for_new = is_in(FOR_NEW_REPOSITORIES, key)
            || is_in(FOR_THE_RUNS_OWN_USE, key)
            || LFS_FILTER.contains(&(key, value));
        is_in(HARMLESS, key) || (is_new && is_for_new)
    }
}

/// Whether a run may remove `key` from the user's repository.
pub fn is_removable(key: &str) -> bool {
    let lists = [HARMLESS, URLS, REMOTE_NAMES, REFSPECS, "branch.*.merge"];
    lists.iter().any(|list| is_in(list, key))
}

pub fn is_url_key(key: &str) -> bool {
    is_in(URLS, key)
}

/// The remote that a setting names. Git takes the name for a path if there is no such remote.
pub fn named_remote<'a>(key: &str, value: &'a str) -> Option<&'a str> {
    (is_in(REMOTE_NAMES, key) && is_plain_name(value)).then_some(value)
}

/// Whether `core.worktree` may have this value. Git writes files there, so it must be a place where
/// the run could have written them itself. Its `.git` must lead back, as only then will later runs
/// be kept from putting a link in its place.
pub fn is_allowed_work_tree(git_dir: &Path, value: &str, writable: &Writable) -> bool {
    let Some(work_tree) = resolve_plainly(git_dir, Path::new(value)) else {
        return false;
    };
    let git_entry = work_tree.join(".git");
    let content = read_file(&git_entry, MAX_POINTER_BYTES).ok().flatten();
    let target = content.as_deref().and_then(parse_git_file);
    let target = target.and_then(|target| resolve_plainly(&work_tree, target));
    let leads_back = target.unwrap_or(git_entry) == git_dir;
    leads_back && writable.contains(&work_tree) && !value.contains('\u{fffd}')
}

/// True for a path on this machine. A push to one runs the hooks that are there.
pub fn is_local_path(url: &str) -> bool {
    url.starts_with("file:///") || url.starts_with('/') || url.starts_with('.')
}

/// True for the transports that are built into git. Any other runs a program, as `ext::` does.
fn is_network_url(url: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._~/:@+%=[]".contains(letter);
    let authority = match url.split_once("://") {
        Some(("https" | "http", _)) => return url.chars().all(is_plain),
        Some(("ssh" | "git", rest)) => rest.split('/').next(),
        Some(_) => None,
        // The short form for ssh, `[USER@]HOST:PATH`.
        None => url
            .split_once(':')
            .filter(|(_, path)| !path.starts_with([':', '-']))
            .map(|(authority, _)| authority),
    };
    // The user and the host become arguments of ssh, and may reach a shell through its settings.
    let has_plain_names = authority.is_some_and(|names| names.split(['@', ':']).all(is_plain_name));
    has_plain_names && url.chars().all(is_plain)
}

/// The `NAME` in `remote.NAME.KEY`.
fn remote_of(key: &str) -> Option<&str> {
    let (name, _) = key.strip_prefix("remote.")?.rsplit_once('.')?;
    Some(name)
}

/// If a remote has no URL, `git fetch --all` takes its name for one, such as `ext::COMMAND`.
fn is_remote_name(name: &str) -> bool {
    let is_ordinary = |letter: char| letter.is_alphanumeric() || "-._/@+".contains(letter);
    let is_nickname = name.chars().all(is_ordinary) && !name.starts_with(['.', '/']);
    (is_nickname && !name.contains("..")) || is_network_url(name)
}

fn is_plain_name(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_plain)
}

fn is_refspec(refspec: &str) -> bool {
    let is_side = |side: &str| side == "HEAD" || is_ref_name(&side.replacen('*', "x", 1));
    let sides = refspec.strip_prefix(['+', '^']).unwrap_or(refspec);
    sides.splitn(2, ':').all(is_side)
}

/// Whether `key` matches one of the patterns in `list`.
fn is_in(list: &str, key: &str) -> bool {
    list.split_whitespace()
        .any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => key.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
            None => key == pattern,
        })
}
