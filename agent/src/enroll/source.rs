//! The interface between the ways to get a workload and the code that makes a run.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use crate::runs::{self, Kernel, NewRun, Node, Run, Workload};

/// A way to get a workload: a sandbox, a process that an API caller names, or a pod.
pub trait WorkloadSource {
    /// Finds the workload's cgroup, network namespace and DNS search domains, and refuses a
    /// workload that the lock cannot hold.
    fn into_workload(self, kernel: &Kernel) -> Result<Workload>;
}

/// Makes a run for the workload of `source`. When this returns, the workload is locked, and its
/// listeners are open if it has a network namespace yet.
pub fn enroll(node: &Node, source: impl WorkloadSource, new_run: NewRun) -> Result<Arc<Run>> {
    let workload = source.into_workload(&node.kernel)?;
    runs::create_run(node, workload, new_run)
}

/// As [`enroll`], for a container that has a run already, and has just got a new cgroup.
/// `mounts` are the node's files and folders that it sees.
pub fn enroll_again(
    node: &Node,
    source: impl WorkloadSource,
    run: &Arc<Run>,
    mounts: Vec<PathBuf>,
) -> Result<()> {
    let workload = source.into_workload(&node.kernel)?;
    node.reconciler.start_container(run, &workload, mounts)
}
