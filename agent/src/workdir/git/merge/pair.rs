//! What every part of the merge works on: a real git folder, its private copy, and their base.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    text::quoted,
    workdir::{
        folder::Folder,
        git::{
            format::{config::Values, refs::Refs},
            masks::Masks,
            report::Report,
        },
        writable::Writable,
    },
};

/// How far the run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Every process of the run is dead.
    Ended(NewGitlinks),
}

/// What becomes of the gitlinks that a run has added. Each leads `git status` into a repository.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewGitlinks {
    /// Every new repository is disarmed for good.
    Stage,
    /// Another run could arm one again.
    Hold,
    /// One may still be armed.
    Discard,
}

/// What the two sides held when they last agreed.
#[derive(Default, Serialize, Deserialize)]
pub struct Base {
    /// The run made this git folder.
    pub is_new: bool,
    /// The run sees the real objects, and so can use refs that were made outside.
    pub sees_objects: bool,
    /// The real `reftable` folder is mounted in the copy, and needs no merging.
    pub shares_reftable: bool,
    /// The copy's index has gitlinks that wait for another run to end.
    pub holds_gitlinks: bool,
    pub masks: Masks,
    /// By the name of the configuration file.
    pub configs: BTreeMap<String, Values>,
    pub refs: Refs,
    /// The digest of each other file.
    pub files: BTreeMap<String, String>,
}

/// One git folder on both sides of the sandbox.
pub struct Pair<'a> {
    /// Where the real folder is, and where the run sees the copy.
    pub path: PathBuf,
    pub outside: Folder,
    pub inside: Folder,
    /// Holds the base of the index, which is too large for [`Base`].
    pub base_folder: Folder,
    pub base: &'a mut Base,
    pub phase: Phase,
    pub writable: &'a Writable,
    pub report: &'a mut Report,
    /// The first step that failed, and is worth trying again.
    pub failure: Option<io::Error>,
}

/// Which side has changed a thing since the base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Neither has, or both have in the same way.
    Agreed,
    Outside,
    Inside,
    Conflict,
}

impl Change {
    pub fn of<T: PartialEq>(base: T, outside: T, inside: T) -> Self {
        if outside == inside {
            Self::Agreed
        } else if inside == base {
            Self::Outside
        } else if outside == base {
            Self::Inside
        } else {
            Self::Conflict
        }
    }
}

impl Pair<'_> {
    pub fn has_ended(&self) -> bool {
        self.phase != Phase::Running
    }

    /// Whether changes made outside are to be shown to the run.
    pub fn updates_inside(&self) -> bool {
        !self.has_ended() && self.base.sees_objects
    }

    /// Notes that the run's change to a file stays behind. Only the last merge's word counts.
    pub fn drop_file(&mut self, file: impl AsRef<Path>) {
        if self.has_ended() {
            let shown = self.writable.show(&self.path.join(file));
            self.report.dropped.add(shown);
        }
    }

    /// As [`Self::drop_file`], for one setting, ref or entry of the index.
    pub fn drop_item(&mut self, item: &str) {
        if self.has_ended() {
            self.report.dropped.add(quoted(item));
        }
    }

    /// Takes note of how the step for `file` went, so that the other steps can go on.
    pub fn settle(&mut self, file: &str, result: io::Result<()>) {
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::InvalidData => self.drop_file(file),
            Err(error) => {
                let message = format!("{}: {error}", quoted(file));
                self.failure
                    .get_or_insert(io::Error::new(error.kind(), message));
            }
        }
    }
}

/// Sets or removes an entry.
pub fn record<T>(map: &mut BTreeMap<String, T>, key: &str, value: Option<T>) {
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
}

/// The keys that are in any of `maps`.
pub fn all_keys<K: Clone + Ord, T>(maps: [&BTreeMap<K, T>; 3]) -> BTreeSet<K> {
    maps.iter().flat_map(|map| map.keys()).cloned().collect()
}
