//! What was guarded when a run started. Anything else that looks like a repository is suspect.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::layout::Checkout;

#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    pub started: SystemTime,
    /// The outermost paths that the run could write to.
    pub roots: Vec<PathBuf>,
    /// The git folders that the run could not write to, because a mount covered them.
    pub covered: Vec<PathBuf>,
    /// The work trees whose `.git` the run could not replace.
    pub checkouts: Vec<Checkout>,
}

impl Scope {
    /// The covered git folder that is `path`, or has it inside.
    pub fn cover_of(&self, path: &Path) -> Option<&Path> {
        let cover = self.covered.iter().find(|cover| path.starts_with(cover));
        cover.map(PathBuf::as_path)
    }

    pub fn is_checkout(&self, path: &Path) -> bool {
        self.checkouts.iter().any(|it| it.work_tree == path)
    }
}
