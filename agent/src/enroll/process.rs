//! Enrolling the cgroup of a process that a caller of the API names.

use std::path::Path;

use anyhow::{Result, ensure};

use super::source::WorkloadSource;
use crate::{
    config::Operator,
    lock::{Cgroup, Hierarchy},
    runs::{self, Kernel, Workload},
    sandbox::sandbox_owner,
};

/// A container that someone else has made, named by any of its processes.
pub struct ProcessSource<'a> {
    pid: i32,
    operator: &'a Operator,
    /// The process's cgroup, if it is a sandbox that the daemon started for the operator.
    own_sandbox: Option<Cgroup>,
}

/// The reason why a process may not be enrolled, even if the lock could hold it.
#[derive(Debug, thiserror::Error)]
pub enum ProcessRefused {
    #[error("the process is outside the operator's `cgroups`")]
    OutsideAllowedCgroups,
    #[error("the cgroup is already locked, or lies above or below one that is")]
    AlreadyLocked,
}

impl WorkloadSource for ProcessSource<'_> {
    fn into_workload(self, kernel: &Kernel) -> Result<Workload> {
        let cgroup = runs::cgroup_of(self.pid, &kernel.hierarchy)?;
        let is_allowed = match &self.own_sandbox {
            // The policy was authorized for that sandbox, so the pid must not have moved on.
            Some(sandbox) => sandbox.id == cgroup.id,
            None => self.allows(&cgroup, &kernel.hierarchy),
        };
        ensure!(is_allowed, ProcessRefused::OutsideAllowedCgroups);
        let workload = Workload::of_process(cgroup, self.pid, &kernel.hierarchy)?;
        ensure!(
            !overlaps_a_run(&workload.cgroup, kernel)?,
            ProcessRefused::AlreadyLocked
        );
        Ok(workload)
    }
}

impl<'a> ProcessSource<'a> {
    pub fn new(pid: i32, operator: &'a Operator, kernel: &Kernel) -> Self {
        let is_operators =
            |cgroup: &Cgroup| operator.uid.is_some() && sandbox_owner(&cgroup.path) == operator.uid;
        let cgroup = runs::cgroup_of(pid, &kernel.hierarchy).ok();
        Self {
            pid,
            operator,
            own_sandbox: cgroup.filter(is_operators),
        }
    }

    /// The operator's uid, if the process is in a sandbox that the daemon started for the operator.
    pub fn sandbox_owner(&self) -> Option<u32> {
        self.own_sandbox.as_ref().and(self.operator.uid)
    }

    fn allows(&self, cgroup: &Cgroup, hierarchy: &Hierarchy) -> bool {
        let Some(allowed_cgroups) = &self.operator.cgroups else {
            return true;
        };
        let root = Path::new("/");
        let below_mount = cgroup.path.strip_prefix(&hierarchy.mount);
        let name = root.join(below_mount.unwrap_or(&cgroup.path));
        allowed_cgroups
            .iter()
            .any(|allowed| name.starts_with(root.join(allowed)))
    }
}

/// Whether `cgroup`, or any cgroup above or below it, is locked.
fn overlaps_a_run(cgroup: &Cgroup, kernel: &Kernel) -> Result<bool> {
    if kernel.is_inside_a_run(&cgroup.path) {
        return Ok(true);
    }
    let subtree = cgroup.subtree()?;
    Ok(subtree.iter().any(|folder| kernel.is_locked(folder)))
}
