//! Disarming a git folder that no mount covers, such as one that the run made.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use rustix::fs::FileType;

use super::suspect::{Suspect, is_disarmed};
use crate::{
    stamp::Stamp,
    workdir::{
        folder::{Folder, Lock},
        git::{
            format::{
                config::{CONFIG_FILES, Config, MAX_CONFIG_BYTES},
                index::{Index, IndexEntry, MAX_INDEX_BYTES},
            },
            layout::{self, MAX_POINTER_BYTES, common_dir_of, is_git_dir_at},
            rules::{
                files::{self, ALTERNATES, OPERATION_FOLDERS, OUTSIDE_FOLDER, STORE_FOLDER},
                hooks, settings,
            },
        },
        tree::{self, Listing},
    },
};

/// The subfolders in which git opens files by name, and would follow a link.
const INSPECTED_FOLDERS: [&str; 10] = [
    "hooks",
    "remotes",
    "branches",
    "info",
    "logs",
    "refs",
    "reftable",
    "rr-cache",
    "modules",
    "worktrees",
];
const MAX_OPERATION_BYTES: u64 = 64 << 20;
/// How many milliseconds to wait for git's lock on a configuration file.
const LOCK_ATTEMPTS: usize = 20;

/// What is known to be harmless in one git folder, or to be the user's own.
#[derive(Default)]
pub struct Trusted {
    files: Listing,
    settings: BTreeSet<(String, String)>,
    /// Saves reading a large index again and again while the run lasts.
    checked_index: Option<Stamp>,
}

impl Trusted {
    /// All of a git folder that nothing has touched since `started`.
    pub fn if_untouched(folder: &Folder, started: SystemTime) -> io::Result<Option<Self>> {
        let files = list(folder)?;
        let own_stamp = folder.status("")?.as_ref().map(Stamp::of);
        if files
            .values()
            .chain(&own_stamp)
            .any(|it| it.changed >= started)
        {
            return Ok(None);
        }
        let mut trusted = Self::default();
        for file in CONFIG_FILES {
            for (key, value) in Config::read(folder, file).unwrap_or_default().settings() {
                trusted.settings.insert((key.into(), value.into()));
            }
        }
        // The run may have written to a file between its listing and its reading.
        if list(folder)? != files {
            return Ok(None);
        }
        trusted.files = files;
        Ok(Some(trusted))
    }
}

/// Goes on after a failure, and returns the first.
pub fn disarm(suspect: &mut Suspect, trusted: &mut Trusted) -> io::Result<()> {
    let listing = match list(&suspect.folder) {
        Ok(listing) => listing,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            tree::open_up(&suspect.folder).and_then(|()| list(&suspect.folder))?
        }
        // Without `HEAD`, git does not take it for a git folder.
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            return suspect.set_aside(Path::new("HEAD"));
        }
        Err(error) => return Err(error),
    };
    let mut first_failure = Ok(());
    for (path, stamp) in &listing {
        if trusted.files.get(path) == Some(stamp) || is_disarmed(path) {
            continue;
        }
        let result = match inspect(suspect, path, stamp, trusted) {
            Ok(Verdict::Harmless) => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Ok(Verdict::Dangerous) | Err(_) => suspect.set_aside(path),
        };
        first_failure = first_failure.and(result);
    }
    first_failure
}

fn list(folder: &Folder) -> io::Result<Listing> {
    tree::list(folder, |path| {
        let mut inspected = INSPECTED_FOLDERS.iter().chain(&OPERATION_FOLDERS);
        let is_inspected = inspected.any(|top| lowercase(path).split('/').next() == Some(top));
        // A submodule's or a worktree's git folder is disarmed in its own right.
        let is_nested = files::is_nested_git_dir(path)
            && folder
                .subfolder(path)
                .is_ok_and(|it| layout::is_git_dir(&it));
        (is_inspected && !is_nested) || matches!(&*lowercase(path), "objects" | "objects/info")
    })
}

/// Some filesystems ignore case.
fn lowercase(path: &Path) -> String {
    path.to_string_lossy().to_ascii_lowercase()
}

enum Verdict {
    /// It was harmless, or has been rewritten to be.
    Harmless,
    Dangerous,
}

impl Verdict {
    fn harmless_if(is_harmless: bool) -> Self {
        if is_harmless {
            Self::Harmless
        } else {
            Self::Dangerous
        }
    }
}

fn inspect(
    suspect: &mut Suspect,
    path: &Path,
    stamp: &Stamp,
    trusted: &mut Trusted,
) -> io::Result<Verdict> {
    let name = lowercase(path);
    let top = name.split('/').next().unwrap_or_default();
    if stamp.is_folder() {
        // The next run would take it for the work of a run that was killed.
        let is_planted_store = name == STORE_FOLDER && suspect.has_run_ended;
        return Ok(Verdict::harmless_if(!is_planted_store));
    }
    // Through a link, git would append a commit's subject to any file, such as `~/.bashrc`.
    if stamp.kind == FileType::Symlink {
        // `git init` makes a link with a name such as `tA1b2C3`, to see if it can.
        let is_probe = suspect.folder.read_link(path)? == Path::new("testing");
        let has_probe_name = name.len() == 7 && name.starts_with('t') && name == top;
        return Ok(Verdict::harmless_if(is_probe && has_probe_name));
    }
    match &*name {
        "config" | "config.worktree" => disarm_config(suspect, path, trusted),
        "commondir" => inspect_common_dir(suspect),
        ALTERNATES => inspect_alternates(suspect),
        "index" => inspect_index(suspect, stamp, trusted),
        _ if top == "hooks" && !name.ends_with(".sample") => inspect_hook(suspect, path),
        _ if files::DANGEROUS.contains(&top) => Ok(Verdict::harmless_if(name.ends_with(".sample"))),
        // Until the end, taking out `exec` lines would make the run's own rebase skip them.
        _ if OPERATION_FOLDERS.contains(&top) && suspect.has_run_ended => {
            disarm_operation(suspect, path)
        }
        _ => Ok(Verdict::Harmless),
    }
}

fn inspect_hook(suspect: &Suspect, path: &Path) -> io::Result<Verdict> {
    let Some(content) = suspect.folder.read(path, hooks::MAX_HOOK_BYTES)? else {
        return Ok(Verdict::Dangerous);
    };
    let name = path.strip_prefix("hooks").unwrap_or(path).to_string_lossy();
    Ok(Verdict::harmless_if(hooks::is_harmless(&name, &content)))
}

fn disarm_config(suspect: &mut Suspect, file: &Path, trusted: &Trusted) -> io::Result<Verdict> {
    let mut lock = None;
    // The second time round, git cannot be halfway through a change of its own.
    for is_locked in [false, true] {
        let Some(original) = suspect.folder.read(file, MAX_CONFIG_BYTES)? else {
            break;
        };
        let Some(config) = Config::parse(&original) else {
            return Ok(Verdict::Dangerous);
        };
        let mut harmless = Config::default();
        for (key, value) in config.settings() {
            if is_allowed(suspect, key, value)
                || trusted.settings.contains(&(key.into(), value.into()))
            {
                harmless.push(key, value);
            }
        }
        if harmless.settings().count() == config.settings().count() {
            break;
        }
        if is_locked {
            suspect.rewrite(file, &original, &harmless.to_bytes())?;
        } else {
            lock = lock_briefly(&suspect.folder, file);
        }
    }
    drop(lock);
    Ok(Verdict::Harmless)
}

/// A run could hold the lock for ever, so the work goes on without it.
fn lock_briefly(folder: &Folder, file: &Path) -> Option<Lock> {
    (0..LOCK_ATTEMPTS).find_map(|_| {
        let wait = |_: &io::Error| thread::sleep(Duration::from_millis(1));
        folder.lock(file).inspect_err(wait).ok()
    })
}

fn is_allowed(suspect: &Suspect, key: &str, value: &str) -> bool {
    if key == "core.worktree" {
        return settings::is_allowed_work_tree(suspect.path, value, suspect.writable);
    }
    // A clone from a folder needs its URL while it works.
    let is_in_use =
        !suspect.has_run_ended && settings::is_url_key(key) && settings::is_local_path(value);
    is_in_use || settings::is_allowed(key, value, true)
}

/// Only a worktree's git folder has this file. Its repository is disarmed in its own right.
fn inspect_common_dir(suspect: &Suspect) -> io::Result<Verdict> {
    let content = suspect.folder.read("commondir", MAX_POINTER_BYTES)?;
    let Some(content) = content.filter(|content| !content.is_empty()) else {
        return Ok(Verdict::Harmless);
    };
    let repository = common_dir_of(suspect.real_path);
    Ok(Verdict::harmless_if(
        layout::parse_pointer(&content) == Some(Path::new("../.."))
            && repository != suspect.real_path
            && suspect.writable.contains(common_dir_of(suspect.path))
            && is_git_dir_at(repository),
    ))
}

/// Git runs commands in an alternate's repository. A clone of a guarded repository has to borrow
/// its objects, and is pointed at the place where they will be after the run.
fn inspect_alternates(suspect: &Suspect) -> io::Result<Verdict> {
    let content = suspect.folder.read(ALTERNATES, MAX_CONFIG_BYTES)?;
    let content = content.unwrap_or_default();
    let mut lasting = Vec::new();
    for line in files::lines(&content) {
        let objects = layout::parse_pointer(line).filter(|path| path.ends_with("objects"));
        let Some(mut repository) = objects.and_then(Path::parent) else {
            return Ok(Verdict::Dangerous);
        };
        if repository.ends_with(OUTSIDE_FOLDER) {
            repository = repository.parent().unwrap_or(repository);
            // This is the private copy of a second run, in a repository that this run has made.
            if suspect.real_path.starts_with(repository) && is_git_dir_at(repository) {
                lasting.extend_from_slice(line);
                continue;
            }
        }
        if !suspect.scope.covered.iter().any(|it| it == repository) {
            return Ok(Verdict::Dangerous);
        }
        lasting.extend_from_slice(repository.as_os_str().as_bytes());
        lasting.extend_from_slice(b"/objects\n");
    }
    if lasting != content {
        suspect.folder.replace(ALTERNATES, &lasting)?;
    }
    Ok(Verdict::Harmless)
}

fn inspect_index(suspect: &Suspect, stamp: &Stamp, trusted: &mut Trusted) -> io::Result<Verdict> {
    if trusted.checked_index == Some(*stamp) && !suspect.has_run_ended {
        return Ok(Verdict::Harmless);
    }
    let Some(bytes) = suspect.folder.read("index", MAX_INDEX_BYTES)? else {
        return Ok(Verdict::Harmless);
    };
    let index = Index::parse(&bytes, layout::id_length(suspect.real_path)?);
    let is_harmless = index.is_some_and(|index| {
        let is_well_formed = index.entries.iter().all(IndexEntry::is_well_formed);
        is_well_formed && !index.is_partial && !index.has_offsets
    });
    trusted.checked_index = is_harmless.then_some(*stamp);
    Ok(Verdict::harmless_if(is_harmless))
}

fn disarm_operation(suspect: &mut Suspect, path: &Path) -> io::Result<Verdict> {
    let original = suspect.folder.read(path, MAX_OPERATION_BYTES)?;
    let original = original.unwrap_or_default();
    let Some(harmless) = files::harmless_part(path, &original, b"") else {
        return Ok(Verdict::Dangerous);
    };
    if harmless != original {
        suspect.rewrite(path, &original, &harmless)?;
    }
    Ok(Verdict::Harmless)
}
