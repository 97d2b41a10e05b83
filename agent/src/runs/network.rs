//! Where a workload's traffic comes from, and the listeners that take it.

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use anyhow::{Result, ensure};
use procfs::process::Process;

use super::{
    gvisor::{self, InstalledRunsc, NetworkStack},
    netns,
};
use crate::lock::{Cgroup, Listeners, Lock, SandboxVeth};

/// A workload's network namespace, and the stack that sends its packets there.
pub struct WorkloadNetwork {
    pub namespace: File,
    pub stack: NetworkStack,
}

impl WorkloadNetwork {
    /// The network of the workload that has `threads`, and one thread in it. `None` if the workload
    /// has none yet. Nothing here checks the workload's isolation.
    pub fn find(threads: &[i32], is_pod: bool) -> Result<Option<(i32, Self)>> {
        let runsc = InstalledRunsc::find();
        if !threads.iter().any(|&thread| runsc.is_program_of(thread)) {
            return Ok(first_network(threads, NetworkStack::Kernel, is_pod));
        }
        // gVisor's other processes start before the sandbox, and in other namespaces.
        let Some(sandbox) = runsc.sandbox_among(threads) else {
            return Ok(None);
        };
        let stack = gvisor::network_stack(&sandbox.arguments)?;
        Ok(first_network(&[sandbox.pid], stack, is_pod))
    }

    /// Opens the listeners. With `expected_cookie`, it fails unless the namespace has that cookie.
    pub fn listen(
        &self,
        cgroup: &Cgroup,
        expected_cookie: Option<u64>,
        is_pod: bool,
        lock: &Lock,
    ) -> Result<Listeners> {
        let check_cookie = |cookie| {
            ensure!(
                expected_cookie.is_none_or(|expected| expected == cookie),
                "the network namespace is a new one"
            );
            Ok(())
        };
        match self.stack {
            NetworkStack::Kernel => {
                let listeners = Listeners::open(self.namespace.as_fd())?;
                check_cookie(listeners.netns_cookie)?;
                Ok(listeners)
            }
            NetworkStack::Netstack => {
                let veth = SandboxVeth::find(self.namespace.as_fd())?;
                check_cookie(veth.netns_cookie)?;
                // gVisor takes the addresses off the veth as it starts. So those from enrolment
                // stay in use, and a pod's come from its status.
                if !veth.addresses.is_empty() && !is_pod {
                    lock.set_sandbox_addresses(cgroup.id, &veth.addresses)?;
                }
                lock.listen_behind_veth(cgroup.id, &veth)
            }
        }
    }
}

/// Checks that the process `pid`, if it is a sandbox with gVisor's own stack, has no interface but
/// its locked veth. gVisor takes the interfaces that it finds when it starts, which is after it is
/// locked.
pub fn check_sandbox_network(pid: i32) -> Result<()> {
    // Here the arguments are believed, as false ones could only add a check.
    let arguments = Process::new(pid)?.cmdline()?;
    if gvisor::is_sandbox(&arguments)
        && gvisor::network_stack(&arguments)? == NetworkStack::Netstack
    {
        SandboxVeth::find(netns::open(pid)?.as_fd())?.check_is_locked()?;
    }
    Ok(())
}

/// The first of `threads` that is in the workload's network namespace, and that namespace.
fn first_network(
    threads: &[i32],
    stack: NetworkStack,
    is_pod: bool,
) -> Option<(i32, WorkloadNetwork)> {
    for &thread in threads {
        let Ok(namespace) = netns::open(thread) else {
            continue;
        };
        let Ok(metadata) = namespace.metadata() else {
            continue;
        };
        // A pod's cgroup also holds the container runtime's processes, in the host's namespace.
        if is_pod && netns::is_host(metadata.ino()) {
            continue;
        }
        return Some((thread, WorkloadNetwork { namespace, stack }));
    }
    None
}
