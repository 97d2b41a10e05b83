//! Locking a sandbox's veth, and keeping it locked.

use std::{io, os::fd::AsFd};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{Ebpf, programs::SchedClassifier};
use parking_lot::Mutex;

use super::{
    filters::{self, Classifier, Direction},
    gateway::Gateway,
    sandbox::SandboxVeth,
    table::VethTable,
};
use crate::{lock::listeners::Listeners, netlink::Netlink};

/// The veth filters, loaded once for any number of sandboxes. Each method does nothing for a cgroup
/// that has no veth.
pub struct VethLock {
    /// A kernel that refuses these programs can still lock every other kind of workload.
    programs: Result<Classifiers>,
    /// Never held across a netlink request, which can wait for long on a busy node.
    table: Mutex<VethTable>,
}

struct Classifiers {
    sandbox: FilterPair,
    gateway: FilterPair,
    in_gateway: Classifier,
}

/// The programs for the node's end of a veth.
struct FilterPair {
    ingress: Classifier,
    egress: Classifier,
}

impl VethLock {
    pub fn load(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            programs: Classifiers::load(object),
            table: Mutex::new(VethTable::take(object)?),
        })
    }

    /// Locks `veth` and gives it a new gateway, which [`Self::set_open`] then opens.
    pub fn listen(&self, cgroup_id: u64, veth: &SandboxVeth) -> Result<Listeners> {
        let programs = self.programs()?;
        let mut node = Netlink::open()?;
        self.table.lock().insert(cgroup_id, veth)?;
        let locked = programs.sandbox.attach(&mut node, veth.ifindex);
        locked.context("cannot lock the sandbox's veth")?;

        let gateway = Gateway::create(&mut node, veth.netns_cookie)
            .context("cannot make the run's gateway")?;
        programs.gateway.attach(&mut node, gateway.node_index)?;
        self.table.lock().join(veth.ifindex, gateway.node_index)?;
        let started = gateway.start(&mut node, &programs.in_gateway);
        started.context("cannot start the run's gateway")
    }

    /// Sets whether new connections and DNS queries reach the gateway.
    pub fn set_open(&self, cgroup_id: u64, is_open: bool) -> Result<()> {
        self.table.lock().set_open(cgroup_id, is_open)
    }

    /// Attaches each filter that is missing, is not first, or is an earlier daemon's.
    pub fn reattach(&self, cgroup_id: u64) -> Result<()> {
        let Some(veth) = self.table.lock().veth_of(cgroup_id) else {
            return Ok(());
        };
        let programs = self.programs()?;
        let mut node = Netlink::open()?;
        let attached = programs.sandbox.attach(&mut node, veth);
        // An interface that was deleted meanwhile needs no filter.
        if self.table.lock().veth_of(cgroup_id).is_some() {
            attached.context("cannot lock the sandbox's veth")?;
        }
        let Some(gateway) = self.table.lock().gateway_of(cgroup_id) else {
            return Ok(());
        };
        let attached = programs.gateway.attach(&mut node, gateway);
        if self.table.lock().gateway_of(cgroup_id).is_some() {
            attached.context("cannot lock the gateway's veth")?;
        }
        Ok(())
    }

    /// Whether the filters are attached, with nothing before them.
    pub fn check_attachments(&self, cgroup_id: u64) -> io::Result<bool> {
        for ifindex in self.interfaces_of(cgroup_id) {
            let checked = filters::are_first(&mut Netlink::open()?, ifindex);
            if self.interfaces_of(cgroup_id).contains(&ifindex) && !checked? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn has_gateway(&self, cgroup_id: u64) -> bool {
        self.table.lock().gateway_of(cgroup_id).is_some()
    }

    pub fn release(&self, cgroup_id: u64) {
        let veth = self.table.lock().veth_of(cgroup_id);
        if let Some(veth) = veth
            && let Err(error) = detach(veth)
        {
            // The veth usually goes at about the same time. If it stays, it passes nothing.
            tracing::debug!("cannot unlock a veth: {error}");
        }
        self.table.lock().remove(cgroup_id);
    }

    fn interfaces_of(&self, cgroup_id: u64) -> Vec<u32> {
        let table = self.table.lock();
        let interfaces = [table.veth_of(cgroup_id), table.gateway_of(cgroup_id)];
        interfaces.into_iter().flatten().collect()
    }

    fn programs(&self) -> Result<&Classifiers> {
        self.programs.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

fn detach(ifindex: u32) -> io::Result<()> {
    let mut node = Netlink::open()?;
    filters::detach(&mut node, ifindex, Direction::Egress)?;
    filters::detach(&mut node, ifindex, Direction::Ingress)
}

impl FilterPair {
    fn attach(&self, node: &mut Netlink, ifindex: u32) -> Result<()> {
        filters::attach(node, ifindex, Direction::Ingress, &self.ingress)
            .and_then(|()| filters::attach(node, ifindex, Direction::Egress, &self.egress))
            .context("the kernel refuses a `clsact` qdisc with a `bpf` filter of priority 1")?;
        ensure!(
            filters::are_first(node, ifindex)?,
            "an XDP or tcx program would see its frames before the lock does"
        );
        Ok(())
    }
}

impl Classifiers {
    fn load(object: &mut Ebpf) -> Result<Self> {
        let mut load =
            |name| load_classifier(object, name).with_context(|| format!("cannot load `{name}`"));
        Ok(Self {
            sandbox: FilterPair {
                ingress: load("from_sandbox")?,
                egress: load("to_sandbox")?,
            },
            gateway: FilterPair {
                ingress: load("from_gateway")?,
                egress: load("to_gateway")?,
            },
            in_gateway: load("in_gateway")?,
        })
    }
}

fn load_classifier(object: &mut Ebpf, name: &str) -> Result<Classifier> {
    let program = object.program_mut(name);
    let program: &mut SchedClassifier = program.context("it is not in the object")?.try_into()?;
    program.load()?;
    Ok(Classifier {
        fd: program.fd()?.as_fd().try_clone_to_owned()?,
        id: program.info()?.id(),
    })
}
