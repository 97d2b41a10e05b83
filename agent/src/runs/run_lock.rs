//! Keeping the lock on one run's cgroup attached, with the right ports open and steered.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::Result;
use ipnet::IpNet;
use parking_lot::Mutex;

use super::{kernel::Kernel, state::RunState};
use crate::{
    files,
    lock::{Cgroup, Ports},
    policy::BoundPolicy,
    upstream,
};

/// The lock on one run's cgroup. Its methods call only the kernel, and never wait for a disk.
pub struct RunLock {
    kernel: Arc<Kernel>,
    /// The ports of a pod's probes. They stay open after the run has ended, or the kubelet would
    /// restart the pod.
    probe_ports: Vec<u16>,
    state: Mutex<State>,
}

/// What this process knows about the lock.
struct State {
    /// `None` while the run's container is stopped. There is then nothing to lock.
    cgroup: Option<Cgroup>,
    /// False if a program was found detached, and could not be attached again.
    holds: bool,
    /// Once this is set, no policy opens a port again.
    is_cut_off: bool,
    /// The inbound ports, each with its source range, that the kernel was last given.
    inbound: Option<Vec<(u16, IpNet)>>,
    /// The loopback addresses and ports that the kernel was last told to steer.
    loopback: Option<Vec<SocketAddr>>,
}

impl State {
    fn cgroup_id(&self) -> Option<u64> {
        self.cgroup.as_ref().map(|cgroup| cgroup.id)
    }
}

impl RunLock {
    pub fn new(kernel: Arc<Kernel>, run: &RunState) -> Self {
        let probe_ports = run.pod.as_ref().map(|pod| pod.probe_ports.clone());
        Self {
            kernel,
            probe_ports: probe_ports.unwrap_or_default(),
            state: Mutex::new(State {
                cgroup: run.cgroup.clone(),
                holds: true,
                is_cut_off: false,
                inbound: None,
                loopback: None,
            }),
        }
    }

    pub fn cgroup(&self) -> Option<Cgroup> {
        self.state.lock().cgroup.clone()
    }

    /// Forgets the last cgroup, and what the kernel was told about it.
    pub fn move_to(&self, cgroup: Option<Cgroup>) {
        let mut state = self.state.lock();
        *state = State {
            cgroup,
            holds: true,
            is_cut_off: state.is_cut_off,
            inbound: None,
            loopback: None,
        };
    }

    pub fn holds(&self) -> bool {
        self.state.lock().holds
    }

    /// Attaches any program that has been detached. If one had been, returns what became of it.
    pub fn repair_attachments(
        &self,
        netns_cookie: u64,
        listener_ports: Option<Ports>,
    ) -> Option<String> {
        let lock = &self.kernel.lock;
        let mut state = self.state.lock();
        let cgroup = state.cgroup.clone()?;
        // Being unable to look is no sign of tampering. The next check looks again.
        let was_intact = lock.check_attachments(cgroup.id).ok()?;
        if was_intact {
            state.holds = true;
            // Without listeners, the programs may still be an earlier daemon's and steer to its
            // ports.
            if listener_ports.is_some() {
                return None;
            }
        }

        let ports = match listener_ports {
            Some(ports) if !state.is_cut_off => ports,
            _ => Ports::default(),
        };
        let applied = lock.apply(&cgroup, netns_cookie, ports);
        if cgroup.is_gone() {
            state.holds = true;
            return None;
        }
        if was_intact {
            state.holds = applied.err().is_none_or(|error| files::is_shortage(&error));
            return None;
        }
        state.holds = applied.is_ok();
        Some(match applied {
            Ok(()) => "was put back".to_owned(),
            Err(error) => format!("cannot be put back: {error:#}"),
        })
    }

    /// Refuses the run's new connections, and closes its inbound ports, for good.
    pub fn cut_off(&self, netns_cookie: u64) -> Result<()> {
        self.state.lock().is_cut_off = true;
        if let Some(cgroup) = self.cgroup() {
            let lock = &self.kernel.lock;
            // This fails only if the cgroup is gone, or is not locked yet.
            let _ = lock.steer(cgroup.id, netns_cookie, Ports::default());
        }
        self.sync_inbound_ports(Vec::new())
    }

    /// Opens the `wanted` ports and a pod's probe ports, and closes all others.
    pub fn sync_inbound_ports(&self, mut wanted: Vec<(u16, IpNet)>) -> Result<()> {
        let mut state = self.state.lock();
        let Some(cgroup_id) = state.cgroup_id() else {
            return Ok(());
        };
        if state.is_cut_off {
            wanted.clear();
        }
        for &port in &self.probe_ports {
            for &address in upstream::own_addresses()?.iter() {
                if may_send_probes(address) {
                    wanted.push((port, IpNet::from(address)));
                }
            }
        }
        wanted.sort_unstable();
        wanted.dedup();
        if state.inbound.as_ref() != Some(&wanted) {
            self.kernel.lock.open_inbound(cgroup_id, &wanted)?;
            state.inbound = Some(wanted);
        }
        Ok(())
    }

    /// Has the lock steer the loopback ports at which `policy` has a service, and no others.
    ///
    /// Without a policy they stay as they are, so that connections to them are refused and do not
    /// reach a server of the run's own.
    pub fn sync_loopback_services(&self, policy: Option<&BoundPolicy>) -> Result<()> {
        let Some(policy) = policy else {
            return Ok(());
        };
        let wanted = policy.compiled.loopback.endpoints();
        let mut state = self.state.lock();
        let Some(cgroup_id) = state.cgroup_id() else {
            return Ok(());
        };
        if state.loopback.as_ref() != Some(&wanted) {
            // A failure may leave the kernel with a part of either list.
            state.loopback = None;
            self.kernel.lock.steer_loopback(cgroup_id, &wanted)?;
            state.loopback = Some(wanted);
        }
        Ok(())
    }
}

/// Whether the kubelet's probes can come from this address of the node.
fn may_send_probes(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !address.is_loopback(),
        // Each veth has a link-local address, from which no probe comes.
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    }
}
