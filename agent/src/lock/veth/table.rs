//! Which veth and which gateway each run has, as the pinned maps record it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{DevMapHash, HashMap, MapData},
};
use postern_common::VethConfig;

use super::sandbox::SandboxVeth;
use crate::lock::object::take_map;

/// The maps of the veth filters. Every interface is named by the index of its end on the node.
pub struct VethTable {
    configs: HashMap<MapData, u32, VethConfig>,
    live: DevMapHash<MapData>,
    redirects: DevMapHash<MapData>,
    /// The keys of `configs`, by cgroup id.
    by_cgroup: BTreeMap<u64, u32>,
}

impl VethTable {
    /// Takes over an earlier daemon's entries.
    pub fn take(object: &mut Ebpf) -> Result<Self> {
        let configs: HashMap<_, u32, VethConfig> = take_map(object, "VETHS")?.try_into()?;
        let mut by_cgroup = BTreeMap::new();
        for entry in configs.iter() {
            let (ifindex, config) = entry?;
            by_cgroup.insert(config.cgroup_id, ifindex);
        }
        Ok(Self {
            configs,
            live: take_map(object, "LIVE_VETHS")?.try_into()?,
            redirects: take_map(object, "REDIRECTS")?.try_into()?,
            by_cgroup,
        })
    }

    /// Makes `veth` the cgroup's only veth, closed and with no gateway. The filters on an earlier
    /// veth of the cgroup then drop everything.
    pub fn insert(&mut self, cgroup_id: u64, veth: &SandboxVeth) -> Result<()> {
        if let Ok(earlier) = self.configs.get(&veth.ifindex, 0) {
            ensure!(
                earlier.cgroup_id == cgroup_id || self.veth_of(earlier.cgroup_id).is_none(),
                "the sandbox's veth is already another run's"
            );
            self.remove(earlier.cgroup_id);
        }
        self.remove(cgroup_id);
        self.by_cgroup.insert(cgroup_id, veth.ifindex);
        let config = VethConfig {
            cgroup_id,
            sandbox_mac: veth.mac,
            is_open: 0,
            padding: 0,
        };
        let inserted = self.configs.insert(veth.ifindex, config, 0);
        inserted.context("the lock has no room for another veth")?;
        Ok(self.live.insert(veth.ifindex, veth.ifindex, None, 0)?)
    }

    pub fn remove(&mut self, cgroup_id: u64) {
        let Some(ifindex) = self.by_cgroup.remove(&cgroup_id) else {
            return;
        };
        // Each of these fails only if there was no entry.
        if let Ok(gateway) = self.redirects.get(ifindex, 0) {
            let _ = self.redirects.remove(gateway.if_index);
        }
        let _ = self.redirects.remove(ifindex);
        let _ = self.live.remove(ifindex);
        let _ = self.configs.remove(&ifindex);
    }

    pub fn join(&mut self, veth: u32, gateway: u32) -> Result<()> {
        self.redirects.insert(gateway, veth, None, 0)?;
        Ok(self.redirects.insert(veth, gateway, None, 0)?)
    }

    /// Does nothing for a cgroup that has no veth.
    pub fn set_open(&mut self, cgroup_id: u64, is_open: bool) -> Result<()> {
        let Some(ifindex) = self.by_cgroup.get(&cgroup_id) else {
            return Ok(());
        };
        let mut config = self.configs.get(ifindex, 0)?;
        config.is_open = is_open.into();
        Ok(self.configs.insert(ifindex, config, 0)?)
    }

    /// The cgroup's veth, unless that has been deleted.
    pub fn veth_of(&self, cgroup_id: u64) -> Option<u32> {
        let ifindex = *self.by_cgroup.get(&cgroup_id)?;
        self.live.get(ifindex, 0).is_ok().then_some(ifindex)
    }

    /// The veth of the cgroup's gateway, unless that or the cgroup's own veth has been deleted.
    pub fn gateway_of(&self, cgroup_id: u64) -> Option<u32> {
        let gateway = self.redirects.get(self.veth_of(cgroup_id)?, 0).ok()?;
        Some(gateway.if_index)
    }
}
