//! The git guard's life: starting, working in the background, and finishing.

use std::{
    io::{self, ErrorKind},
    mem,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::{
    conclude::conclude,
    disarm::{self, Disarmer},
    discover::Repositories,
    masks::Masks,
    merge::Phase,
    protect::Protector,
    report::Report,
    scope::Scope,
    store::Store,
};
use crate::{
    sandbox::{MountPlan, Substitute, User},
    text::Name,
    workdir::{walk::Survey, worker::Worker, writable::Writable},
};

const MERGE_INTERVAL: Duration = Duration::from_millis(200);
/// In a very large repository, the pause is this many times as long as a merge took.
const PAUSE_FACTOR: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// What the guard is told about its run.
pub struct Setup<'a> {
    pub run: &'a Name,
    pub started: SystemTime,
    pub home: &'a Path,
    pub writable: &'a Writable,
    pub survey: &'a Survey,
    pub repositories: &'a Repositories,
    /// What to mask in the git folder at a path.
    pub masks_of: &'a dyn Fn(&Path) -> Masks,
}

/// Keeps whatever a run writes to git's metadata from being executed outside.
pub struct GitGuard {
    writable: Writable,
    stores: Arc<Mutex<Vec<Store>>>,
    disarmer: Arc<Mutex<Disarmer>>,
    merger: Worker<Report>,
    watcher: Worker<Report>,
    /// What was done before the times that Postern stopped.
    report: Mutex<Report>,
}

impl GitGuard {
    pub fn start(setup: &Setup, mounts: &mut MountPlan, notices: &mut Vec<String>) -> Result<Self> {
        setup.repositories.check_shares(setup.writable)?;
        let scope = Scope {
            started: setup.started,
            roots: setup.writable.roots.clone(),
            covered: setup.repositories.git_dirs.clone(),
            checkouts: setup.repositories.checkouts.clone(),
        };
        let mut stores = Vec::new();
        for repository in &scope.covered {
            match copy_repository(repository, setup, &scope, mounts) {
                Ok(store) => stores.push(store),
                Err(error) => show_read_only(repository, &error, setup.writable, mounts, notices),
            }
        }
        if let Err(error) = protect(setup, &scope, &mut stores, mounts) {
            for store in stores {
                let _ = store.remove();
            }
            return Err(error);
        }

        let mut disarmer = Disarmer::new(scope, setup.writable.clone(), setup.home);
        disarmer.remember(setup.survey);
        let disarmer = Arc::new(Mutex::new(disarmer));
        let stores = Arc::new(Mutex::new(stores));
        Ok(Self {
            writable: setup.writable.clone(),
            watcher: start_watcher(disarmer.clone())?,
            merger: start_merger(stores.clone(), setup.writable.clone())?,
            stores,
            disarmer,
            report: Mutex::default(),
        })
    }

    /// Whether the run sees a private copy in place of `path`.
    pub fn has_copy_of(&self, path: &Path) -> bool {
        let stores = self.stores.lock();
        stores.iter().any(|it| path.starts_with(&it.repository))
    }

    /// Merges and disarms all that a frozen run has left, and then does `work` while the guard
    /// holds none of git's locks.
    pub fn while_at_rest(&self, user: &User, work: impl FnOnce()) -> Result<()> {
        let mut stores = self.stores.lock();
        let mut disarmer = self.disarmer.lock();
        let stores = &mut *stores;
        let disarmer = &mut *disarmer;
        user.act(|| {
            let report = &mut self.report.lock();
            merge_all(stores, &self.writable, report);
            let has_run_ended = false;
            let is_disarmed = disarmer.sweep(has_run_ended, report);
            ensure!(is_disarmed, "a new git repository could not be disarmed");
            Ok(())
        })?;
        work();
        Ok(())
    }

    /// Every process of the run must be dead. Returns the notices to print.
    pub fn finish(self) -> Vec<String> {
        let mut report = self.report.into_inner();
        report.absorb(self.merger.stop().unwrap_or_default());
        report.absorb(self.watcher.stop().unwrap_or_default());
        let stores = mem::take(&mut *self.stores.lock());
        conclude(
            stores,
            &mut self.disarmer.lock(),
            &self.writable,
            &mut report,
        );
        report.into_notices()
    }
}

fn copy_repository(
    repository: &Path,
    setup: &Setup,
    scope: &Scope,
    mounts: &mut MountPlan,
) -> Result<Store> {
    let mut store = Store::create(repository, setup.run, scope.clone())?;
    match store.seed(setup.masks_of, setup.writable) {
        Ok(substitutes) => mounts.substitutes.extend(substitutes),
        Err(error) => {
            let _ = store.remove();
            return Err(error.into());
        }
    }
    // A bare repository may have its worktrees inside it, where the copy would cover them.
    for work_tree in scope.checkouts.iter().map(|checkout| &checkout.work_tree) {
        if work_tree.starts_with(repository) && setup.writable.contains(work_tree) {
            mounts.substitutes.push(in_place(work_tree, true));
        }
    }
    Ok(store)
}

/// A repository that cannot be copied is still safe to read.
fn show_read_only(
    repository: &Path,
    error: &anyhow::Error,
    writable: &Writable,
    mounts: &mut MountPlan,
    notices: &mut Vec<String>,
) {
    mounts.substitutes.push(in_place(repository, false));
    // Git could not have written there either.
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if !matches!(
        kind,
        Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
    ) {
        notices.push(format!(
            "{} is read-only in this run, because it could not be copied: {error}",
            writable.show(repository)
        ));
    }
}

fn protect(
    setup: &Setup,
    scope: &Scope,
    stores: &mut [Store],
    mounts: &mut MountPlan,
) -> Result<()> {
    let mut protector = Protector {
        writable: setup.writable,
        home: setup.home,
        stores,
        mounts,
        covered: scope.covered.clone(),
    };
    protector.protect(setup.repositories)?;
    for store in stores {
        store.save()?;
    }
    Ok(())
}

/// A mount that shows `path` where it is.
pub fn in_place(path: &Path, writable: bool) -> Substitute {
    Substitute {
        source: path.to_owned(),
        target: path.to_owned(),
        writable,
    }
}

fn start_watcher(disarmer: Arc<Mutex<Disarmer>>) -> io::Result<Worker<Report>> {
    Worker::start("git-watcher", move |stop| {
        let mut report = Report::default();
        disarm::watch(&disarmer, &mut report, stop);
        report
    })
}

fn start_merger(stores: Arc<Mutex<Vec<Store>>>, writable: Writable) -> io::Result<Worker<Report>> {
    Worker::start("git-merger", move |stop| {
        let mut report = Report::default();
        let mut pause = MERGE_INTERVAL;
        while !stop.wait(pause, None) {
            let began = Instant::now();
            merge_all(&mut stores.lock(), &writable, &mut report);
            pause = (began.elapsed() * PAUSE_FACTOR).clamp(MERGE_INTERVAL, MAX_PAUSE);
        }
        report
    })
}

/// What fails is tried again next time, and the last merge reports it.
fn merge_all(stores: &mut [Store], writable: &Writable, report: &mut Report) {
    for store in stores {
        if let Err(error) = store.merge(Phase::Running, writable, report) {
            tracing::debug!(%error, "a git merge was put off");
        }
    }
}
