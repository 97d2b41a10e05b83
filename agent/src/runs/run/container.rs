//! Moving a container's run from one cgroup to the next, as the container stops and starts.
//!
//! The proxy stays, so the run keeps its CA, its budgets and its rate. Only the lock and the
//! listeners are made again.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail, ensure};

use super::Run;
use crate::{
    audit::{Record, RecordKind},
    lock::Cgroup,
    proxy::RunProxy,
    runs::{
        phase::Phase,
        run_cell::RunInner,
        state::{Ending, Netns},
        workload::Workload,
    },
    text::Name,
};

/// The reason why a run's container may not start now.
#[derive(Debug, thiserror::Error)]
pub enum CannotStart {
    #[error(
        "the run `{0}` has ended ({1}), and stays so: remove the container, and make a new one"
    )]
    Ended(Name, String),
    #[error("the run `{0}` is held: {1}")]
    Held(Name, String),
    #[error("the run `{0}` still has a cgroup, so its container has not stopped")]
    NotStopped(Name),
    #[error("the daemon is stopping, or does not serve the run `{0}` yet")]
    NotServed(Name),
}

impl CannotStart {
    pub fn ended(id: &Name, ending: &Ending) -> Self {
        Self::Ended(id.clone(), ending.cause.clone())
    }
}

impl Run {
    /// The cgroup of the run's container, if the engine has removed that cgroup.
    pub(in crate::runs) fn cgroup_of_stopped_container(&self) -> Option<Cgroup> {
        let snapshot = self.inner.snapshot();
        snapshot.state.container.as_ref()?;
        self.cgroup().filter(Cgroup::is_gone)
    }

    /// Lets go of `cgroup`, which is gone, and of the container's network namespace.
    pub(in crate::runs) fn leave_cgroup(&self, cgroup: &Cgroup) -> Result<()> {
        let inner = &mut *self.inner.lock();
        if inner.file.state.cgroup.as_ref() != Some(cgroup) || inner.phase.is_suspended() {
            return Ok(());
        }
        if let Phase::Serving {
            listeners, problem, ..
        } = &mut inner.phase
        {
            listeners.close(&inner.file.state, &self.services);
            // It may have been the cgroup's. If it was not, the next check finds it again.
            *problem = None;
        }
        self.lock.move_to(None);
        inner.file.state.cgroup = None;
        inner.file.state.netns = Netns::default();
        if inner.phase.ending().is_none() {
            self.audit.record(&Record {
                action: Some("stop".into()),
                ..Record::new(RecordKind::Container)
            });
        }
        self.services.kernel.lock.release(cgroup.id)?;
        inner.save()
    }

    /// Locks and serves the new cgroup of the run's container.
    ///
    /// `register` makes the run known by that cgroup, before the lock can drop anything in it.
    pub(in crate::runs) fn enter_cgroup(
        self: &Arc<Self>,
        workload: &Workload,
        mounts: Vec<PathBuf>,
        register: impl FnOnce(),
    ) -> Result<()> {
        let inner = &mut *self.inner.lock();
        self.expire_if_due(inner);
        self.end_if_cut_off(inner);
        self.check_can_start(inner)?;
        let (
            Some(network),
            Phase::Serving {
                live, listeners, ..
            },
        ) = (&workload.network, &mut inner.phase)
        else {
            bail!(CannotStart::NotServed(self.id.clone()));
        };

        let cgroup = &workload.cgroup;
        let record = Record {
            action: Some("start".into()),
            target: Some(cgroup.path.to_string_lossy()),
            ..Record::new(RecordKind::Container)
        };
        ensure!(
            self.audit.record(&record).is_some(),
            "the run's audit log cannot be written"
        );
        // The run compares the kernel's totals with its own, which go back to its first cgroup.
        let recorded_drops = |reason| self.usage.counted_drops(reason);
        let kernel_lock = &self.services.kernel.lock;
        kernel_lock.count_drops_from(cgroup.id, recorded_drops)?;

        let file = &mut inner.file;
        file.state.cgroup = Some(cgroup.clone());
        let is_first_start = file.state.container_mounts.replace(mounts).is_none();
        // By a later start, the container may have rewritten its `resolv.conf`.
        if is_first_start {
            file.state.search_domains = workload.search_domains.clone();
            let search_domains = Arc::new(workload.search_domains.clone());
            live.proxy.dns.search_domains.store(search_domains);
        }
        self.lock.move_to(Some(cgroup.clone()));
        register();
        listeners.open(network, None, &live.proxy, file, &self.services)?;
        self.sync_ports(inner)
    }

    /// The proxy that would serve the run's container, if that started now.
    pub fn proxy_for_start(&self) -> Result<Arc<RunProxy>, CannotStart> {
        self.proxy_in(&self.inner.lock().phase)
    }

    fn proxy_in(&self, phase: &Phase) -> Result<Arc<RunProxy>, CannotStart> {
        if let Some(ending) = phase.ending() {
            return Err(CannotStart::ended(&self.id, ending));
        }
        match (phase.proxy(), phase.problem()) {
            (Some(proxy), _) => Ok(proxy.clone()),
            (None, Some(problem)) => Err(CannotStart::Held(self.id.clone(), problem.clone())),
            (None, None) => Err(CannotStart::NotServed(self.id.clone())),
        }
    }

    fn check_can_start(&self, inner: &RunInner) -> Result<(), CannotStart> {
        self.proxy_in(&inner.phase)?;
        if inner.file.state.cgroup.is_some() {
            return Err(CannotStart::NotStopped(self.id.clone()));
        }
        Ok(())
    }
}
