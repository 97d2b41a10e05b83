//! What a store keeps on disk, so that the next run can take over if this one is killed.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{merge::Base, scope::Scope};

pub const STATE_VERSION: u32 = 1;

/// The content of `state.json`.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub scope: Scope,
    /// All is merged but some gitlinks, which the last run in the repository stages when it ends.
    pub is_waiting: bool,
    /// The n-th of these is shown as `folders/N`.
    pub folders: Vec<PrivateFolder>,
    /// By the git folder's path from the repository, which is empty for the repository itself.
    pub bases: BTreeMap<PathBuf, Base>,
}

/// A folder of the work tree in whose place the run has one of its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateFolder {
    pub target: PathBuf,
    pub purpose: Purpose,
}

/// Why the run has a folder of its own.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    EmptySubmodule,
    Hooks,
}
