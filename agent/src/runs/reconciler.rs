//! The background thread that keeps every run as it should be, and cleans up after ended runs.
//!
//! It makes a pass over all runs once a second. Each run's lock and secrets are checked in every
//! third pass, so every three seconds. Workers do the checks, so a stuck run delays no other.

use std::{
    path::PathBuf,
    slice,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::{
    drops::DropRecorder,
    kernel::Kernel,
    log_keeper::LogKeeper,
    registry::Registry,
    run::{Checks, Reconciled, Run},
    state::Ending,
    storage::Persistence,
    workers::{RUN_TIMEOUT, Workers},
    workload::Workload,
};
use crate::lock::DropEvents;

const PASS_INTERVAL: Duration = Duration::from_secs(1);
const PASSES_PER_THOROUGH_CHECK: u64 = 3;

/// The periodic work on a node's runs. Its threads stop when it is dropped.
pub struct Reconciler {
    kernel: Arc<Kernel>,
    registry: Arc<Registry>,
    workers: Arc<Workers>,
    logs: Arc<LogKeeper>,
    last_progress: Mutex<Instant>,
}

/// A piece of a pass. A run's two jobs are apart because a stream can be stuck on the run's disk,
/// and its lock must be checked all the same.
enum Job {
    Check(Arc<Run>, Checks),
    EndIdleStreams(Arc<Run>),
}

impl Reconciler {
    pub(super) fn start(
        kernel: Arc<Kernel>,
        registry: Arc<Registry>,
        workers: Arc<Workers>,
        events: DropEvents,
    ) -> Result<Arc<Self>> {
        let drops = DropRecorder::new(events, kernel.clone(), registry.clone());
        let reconciler = Arc::new(Self {
            logs: LogKeeper::start(drops, registry.clone(), workers.clone())?,
            kernel,
            registry,
            workers,
            last_progress: Mutex::new(Instant::now()),
        });
        let weak = Arc::downgrade(&reconciler);
        thread::Builder::new()
            .name("reconciler".into())
            .spawn(move || run_until_dropped(&weak))?;
        Ok(reconciler)
    }

    /// How long ago the thread last finished a pass.
    pub fn time_since_progress(&self) -> Duration {
        self.last_progress.lock().elapsed()
    }

    /// Reconciles one durable run. Seals its log once it has ended, and lifts its lock once its
    /// workload is gone. Waits for the run's disk.
    pub(super) fn reconcile(&self, run: &Arc<Run>, checks: Checks) {
        self.notice_stopped_container(run);
        let workload_is_gone = match run.reconcile(checks) {
            Reconciled::Continues => return,
            Reconciled::Ended => false,
            Reconciled::WorkloadGone => true,
        };
        run.end(Ending::now("removed"));
        self.seal_if_settled(run);
        if workload_is_gone && run.audit.is_sealed() {
            self.release(run);
        }
    }

    /// Moves a container's run into the cgroup that its engine has just made. Waits for the run's
    /// disk.
    pub fn start_container(
        &self,
        run: &Arc<Run>,
        workload: &Workload,
        mounts: Vec<PathBuf>,
    ) -> Result<()> {
        // An engine restarts a container faster than a pass comes round.
        self.notice_stopped_container(run);
        let register = || self.registry.add_cgroup(workload.cgroup.id, run);
        run.enter_cgroup(workload, mounts, register)
    }

    fn notice_stopped_container(&self, run: &Run) {
        let Some(cgroup) = run.cgroup_of_stopped_container() else {
            return;
        };
        self.logs.settle_drops(run);
        if let Err(error) = run.leave_cgroup(&cgroup) {
            tracing::error!(run = %run.id, "{error:#}");
        }
        self.registry.remove_cgroup(cgroup.id);
    }

    /// Reconciles a run ahead of the next pass, unless the run is stuck.
    pub fn reconcile_now(self: &Arc<Self>, run: &Arc<Run>) {
        if run.jobs.checks.is_stuck_for(PASS_INTERVAL) {
            return;
        }
        let reconciler = self.clone();
        let run = run.clone();
        self.workers.wait_for(move || {
            // This goes ahead even if a pass has the slot, as the caller needs the result.
            let _claim = run.jobs.checks.claim();
            reconciler.reconcile(&run, Checks::Quick);
        });
    }

    /// Ends a run, waits until its tokens are revoked, and seals its log. Waits for the run's disk.
    pub fn finish(&self, run: &Arc<Run>, ending: Ending) {
        run.end(ending);
        Run::wait_for_revocations(slice::from_ref(run));
        self.seal_if_settled(run);
    }

    /// As [`Self::finish`], but stops waiting for a stuck disk. The run is cut off in any case.
    /// Returns false if its ending is not saved yet.
    pub fn finish_or_time_out(self: &Arc<Self>, run: &Arc<Run>, ending: Ending) -> bool {
        run.cut_off(ending.clone());
        if run.jobs.ending.is_stuck_for(RUN_TIMEOUT) {
            return false;
        }
        let ending_run = run.clone();
        let ended = self.workers.wait_for(move || {
            let _claim = ending_run.jobs.ending.claim();
            ending_run.end(ending);
        });
        if ended.is_none() {
            return false;
        }

        Run::wait_for_revocations(slice::from_ref(run));
        let reconciler = self.clone();
        let run = run.clone();
        self.workers
            .wait_for(move || reconciler.seal_if_settled(&run));
        true
    }

    /// Lifts a run's lock and forgets the run. Only for a cgroup that is gone, or in which nothing
    /// will run again.
    pub(crate) fn release(&self, run: &Run) {
        match run.release_lock() {
            Ok(()) => self.registry.remove(run),
            Err(error) => tracing::error!(run = %run.id, "cannot release the run: {error:#}"),
        }
    }

    /// Seals an ended run's log. While the run's tokens are being revoked, this is left to a later
    /// pass.
    fn seal_if_settled(&self, run: &Run) {
        if !run.audit.is_sealed() && run.revocations.are_done() {
            self.logs.seal(run);
        }
    }

    fn reconcile_all(self: &Arc<Self>, pass: u64) {
        let mut jobs = Vec::new();
        for (index, run) in self.registry.all().into_iter().enumerate() {
            if run.persistence == Persistence::Durable {
                // The index spreads the thorough checks evenly over the passes.
                let is_due = (pass + index as u64).is_multiple_of(PASSES_PER_THOROUGH_CHECK);
                let checks = if is_due {
                    Checks::Thorough
                } else {
                    Checks::Quick
                };
                jobs.push(Job::Check(run.clone(), checks));
            }
            jobs.push(Job::EndIdleStreams(run));
        }
        let reconciler = self.clone();
        self.workers
            .start_each(jobs, move |job| reconciler.do_job(job));
        self.release_orphaned_pins();
        self.note_progress();
    }

    fn do_job(&self, job: Job) {
        match job {
            Job::Check(run, checks) => {
                if let Some(_claim) = run.jobs.checks.claim() {
                    self.reconcile(&run, checks);
                }
            }
            Job::EndIdleStreams(run) => {
                if let Some(_claim) = run.jobs.streams.claim()
                    && let Some(proxy) = run.proxy()
                {
                    proxy.tick();
                }
            }
        }
    }

    /// Removes the pins of runs that could not be restored, once their cgroups are gone.
    fn release_orphaned_pins(&self) {
        let lock = &self.kernel.lock;
        for cgroup_id in lock.pinned().unwrap_or_default() {
            if self.registry.get(cgroup_id).is_none() && lock.is_orphaned(cgroup_id) {
                let _ = lock.release(cgroup_id);
            }
        }
    }

    fn note_progress(&self) {
        *self.last_progress.lock() = Instant::now();
    }
}

fn run_until_dropped(reconciler: &Weak<Reconciler>) {
    for pass in 1.. {
        thread::sleep(PASS_INTERVAL);
        let Some(reconciler) = reconciler.upgrade() else {
            return;
        };
        reconciler.reconcile_all(pass);
        // The allocator gives freed memory back only as it is used, which an idle node's is not.
        mimalloc::collect(true);
    }
}
