//! Guarding the working directory, so that nothing which a run leaves there acts for it outside.

use anyhow::Result;

use crate::{
    audit::ChangedFile,
    sandbox::{MountPlan, User},
    text::Name,
};

/// How a run's working directory is to be guarded.
pub struct Settings<'a> {
    pub user: &'a User,
    pub run: &'a Name,
    pub guards_git: bool,
    pub has_profile: bool,
    pub holds_secret: &'a (dyn Fn(&[u8]) -> bool + Sync),
}

/// The guard over one run's writable folders.
pub struct WorkdirGuard;

/// What the guard found when the run had ended.
#[derive(Default)]
pub struct Outcome {
    pub notices: Vec<String>,
    pub changed_files: Vec<ChangedFile>,
}

impl WorkdirGuard {
    /// Called before the sandbox is built. Also returns notices for the user.
    pub fn start(_settings: Settings, _mounts: &mut MountPlan) -> Result<(Self, Vec<String>)> {
        Ok((Self, Vec::new()))
    }

    /// Called once every process of the run is dead.
    pub fn finish(self) -> Outcome {
        Outcome::default()
    }
}
