//! Guarding the working directory, so that nothing which a run leaves there acts for it outside.
//!
//! All work on files is done with the rights of the run's user, through `folder`, which follows no
//! link that a run could have planted.

mod changed;
mod folder;
pub mod git;
mod notice;
mod secrets;
mod tree;
mod walk;
mod worker;
mod writable;

use std::{env, path::Path, time::SystemTime};

use anyhow::{Result, ensure};
use changed::Snapshot;
use git::{GitGuard, Masks, Repositories};
use secrets::Secrets;
use tempfile::TempDir;
use walk::Survey;
use writable::Writable;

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
pub struct WorkdirGuard {
    user: User,
    writable: Writable,
    snapshot: Snapshot,
    git: Option<GitGuard>,
    /// The stand-ins for secret files, which are removed when this is dropped.
    _inert_files: Option<TempDir>,
}

/// What the guard found when the run had ended.
#[derive(Default)]
pub struct Outcome {
    pub notices: Vec<String>,
    pub changed_files: Vec<ChangedFile>,
}

impl WorkdirGuard {
    /// Called before the sandbox is built. Also returns notices for the user.
    pub fn start(settings: Settings, mounts: &mut MountPlan) -> Result<(Self, Vec<String>)> {
        let mut notices = Vec::new();
        let start = || Self::start_as_user(&settings, mounts, &mut notices);
        let guard = settings.user.act(start)?;
        Ok((guard, notices))
    }

    fn start_as_user(
        settings: &Settings,
        mounts: &mut MountPlan,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let user = settings.user;
        let writable = Writable::of(mounts);
        notices.extend(check_breadth(settings, &writable)?);

        let mut started = SystemTime::now();
        let mut survey = Survey::of(&writable.roots);
        let mut repositories = Repositories::find(user, &writable, &survey);
        let recovered = git::recover(&repositories, &writable, &user.home);
        if !recovered.is_empty() {
            notices.extend(recovered);
            started = SystemTime::now();
            survey = Survey::of(&writable.roots);
            repositories = Repositories::find(user, &writable, &survey);
        }
        notices.append(&mut repositories.notices);

        // In a subfolder, git needs to see the rest of the work tree.
        let top = repositories.top.as_slice();
        mounts
            .substitutes
            .extend(top.iter().map(|top| git::in_place(top, false)));
        let surveys = [&survey, &Survey::of(top)];
        let secrets = Secrets::find(&surveys, &repositories, mounts, settings.holds_secret);

        let git = if settings.guards_git {
            let masks_of = |git_dir: &Path| match settings.has_profile {
                true => secrets.masks_of(git_dir),
                false => Masks::default(),
            };
            let setup = git::Setup {
                run: settings.run,
                started,
                home: &user.home,
                writable: &writable,
                survey: &survey,
                repositories: &repositories,
                masks_of: &masks_of,
            };
            Some(GitGuard::start(&setup, mounts, notices)?)
        } else {
            let git_dirs = repositories.git_dirs.iter();
            let elsewhere = git_dirs.filter(|git_dir| !writable.surrounds(git_dir));
            mounts
                .substitutes
                .extend(elsewhere.map(|git_dir| git::in_place(git_dir, true)));
            None
        };

        let is_copied = |path: &Path| git.as_ref().is_some_and(|git| git.has_copy_of(path));
        let mut inert_files = None;
        if settings.has_profile {
            inert_files = secrets.hide(&surveys, is_copied, mounts)?;
        }
        if settings.has_profile && surveys.iter().any(|survey| !survey.is_complete) {
            notices.push(
                "warning: this tree is too large to search whole, so secrets in its deepest \
                 folders are not hidden: use --hide PATH"
                    .into(),
            );
        }
        notices.extend(secrets.notices(settings.has_profile, is_copied, &writable));
        Ok(Self {
            user: user.clone(),
            writable,
            snapshot: Snapshot::take(survey, started),
            git,
            _inert_files: inert_files,
        })
    }

    /// Calls `stop`, which suspends Postern, once the user's git is safe to run. The run must be
    /// frozen. It can ask to be suspended, and could otherwise do so before a hook was noticed.
    pub fn suspend(&self, stop: impl FnOnce()) -> Result<()> {
        if let Some(git) = &self.git {
            return git.while_at_rest(&self.user, stop);
        }
        stop();
        Ok(())
    }

    /// Called once every process of the run is dead.
    pub fn finish(mut self) -> Outcome {
        let git = self.git.take();
        let finish = || {
            Ok(Outcome {
                notices: git.map(GitGuard::finish).unwrap_or_default(),
                changed_files: self.snapshot.changed_files(&self.writable),
            })
        };
        self.user.act(finish).unwrap_or_else(|error| Outcome {
            notices: vec![format!(
                "cannot check the working directory, so do not run git there before the next \
                 run has: {error:#}"
            )],
            changed_files: Vec::new(),
        })
    }
}

impl Drop for WorkdirGuard {
    /// Tidies up after a run that could not start.
    fn drop(&mut self) {
        if let Some(git) = self.git.take() {
            let _ = self.user.act(|| Ok(git.finish()));
        }
    }
}

/// Refuses, or warns of, a writable path that has the user's keys and shell settings in it.
fn check_breadth(settings: &Settings, writable: &Writable) -> Result<Option<String>> {
    let own_home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let homes = [Some(&settings.user.home), own_home.as_ref()];
    let holds_home = |path: &Path| homes.iter().flatten().any(|home| home.starts_with(path));
    ensure!(
        !(settings.has_profile && holds_home(&writable.working_dir)),
        "an agent cannot work in {}, which has your home folder's keys and shell settings in \
         it: change to a project's folder",
        writable.working_dir.display()
    );
    let too_wide = writable.roots.iter().find(|root| holds_home(root));
    Ok(too_wide.map(|root| {
        format!(
            "warning: the command can write to {}, so it can read your keys and change your \
             shell's settings",
            root.display()
        )
    }))
}
