//! The thing that a run locks.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{
    isolation::{UnsupportedWorkload, check_isolation},
    network::WorkloadNetwork,
    state::Pod,
};
use crate::{
    files,
    lock::{Cgroup, Hierarchy},
};

const MAX_RESOLV_CONF_BYTES: usize = 16 << 10;
const MAX_SEARCH_DOMAINS: usize = 32;

/// A cgroup and a network namespace that the lock can hold.
///
/// There are two ways to make one: from processes that pass the isolation check, or from a pod.
pub struct Workload {
    pub cgroup: Cgroup,
    /// `None` for a pod, which is locked as soon as it has a cgroup.
    pub(super) network: Option<WorkloadNetwork>,
    pub(super) search_domains: Vec<String>,
    pub(super) pod: Option<Pod>,
}

impl Workload {
    /// Checks every thread in `cgroup`. The network namespace is that of `pid`.
    pub fn of_process(
        cgroup: Cgroup,
        pid: i32,
        hierarchy: &Hierarchy,
    ) -> Result<Self, UnsupportedWorkload> {
        let network = check_isolation(&cgroup, pid, hierarchy)?;
        Ok(Self {
            cgroup,
            network: Some(network),
            search_domains: search_domains_of(pid).unwrap_or_default(),
            pod: None,
        })
    }

    /// A pod is checked by its spec and not by its threads, as its cgroup also holds the container
    /// runtime's processes.
    pub fn of_pod(cgroup: Cgroup, pod: Pod, search_domains: Vec<String>) -> Self {
        Self {
            cgroup,
            network: None,
            search_domains,
            pod: Some(pod),
        }
    }
}

/// The DNS search domains in the `/etc/resolv.conf` that `pid` sees.
fn search_domains_of(pid: i32) -> Option<Vec<String>> {
    let bytes = read_resolv_conf(pid)?;
    let text = String::from_utf8_lossy(&bytes).to_ascii_lowercase();
    // As in the resolver, the last such line wins.
    let line = text
        .lines()
        .rfind(|line| line.starts_with("search") || line.starts_with("domain"))?;
    let domains = line
        .split_whitespace()
        .skip(1)
        .take(MAX_SEARCH_DOMAINS)
        .map(|domain| domain.trim_end_matches('.').to_owned());
    Some(domains.collect())
}

/// The workload controls this file, and may have made it a link to the node's files, a pipe or a
/// device. So the path is resolved inside the workload's root, and only a regular file is opened.
fn read_resolv_conf(pid: i32) -> Option<Vec<u8>> {
    let root = File::open(format!("/proc/{pid}/root")).ok()?;
    let handle = openat2(
        root,
        "etc/resolv.conf",
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::IN_ROOT,
    );
    let handle = File::from(handle.ok()?);
    if !handle.metadata().ok()?.is_file() {
        return None;
    }
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    files::read_bounded(Path::new(&path), MAX_RESOLV_CONF_BYTES).ok()
}
