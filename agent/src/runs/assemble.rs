//! Building a run's proxy, and replacing the policy and secrets of a live proxy.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;

use super::stores::Stores;
use crate::{
    address::StandInRange,
    audit::{AuditLog, UsageCounters},
    credentials::{CallerSecrets, Keyring},
    dns::{DnsStub, Names},
    links::LinkTable,
    memory::MemoryAccount,
    policy::BoundPolicy,
    protocols::ProtocolState,
    proxy::{LearnFallback, PolicySnapshot, RunCa, RunContext, RunProxy},
    tasks::Tasks,
    text::Name,
    upstream::Dialler,
};

/// Where a proxy gets its secrets, its tool pins and its upstream connections.
pub struct ProxySources<'a> {
    pub stores: &'a Stores,
    pub workspace: &'a Name,
    pub caller_secrets: Arc<CallerSecrets>,
    pub dialler: Arc<Dialler>,
}

/// What belongs to one proxy alone.
pub struct ProxyParts {
    pub policy: BoundPolicy,
    pub learning: Option<Arc<dyn LearnFallback>>,
    pub ca: RunCa,
    pub audit: Arc<AuditLog>,
    pub usage: Arc<UsageCounters>,
    pub memory: MemoryAccount,
    /// Where the DNS stub keeps the addresses that it gives out. `None` keeps them in memory.
    pub names_file: Option<PathBuf>,
    /// The node's range. A run whose `names_file` exists keeps the range that is stored there.
    pub stand_ins: StandInRange,
    pub search_domains: Vec<String>,
}

pub fn assemble_proxy(parts: ProxyParts, sources: &ProxySources) -> Result<Arc<RunProxy>> {
    let policy = Arc::new(parts.policy);
    let names = match &parts.names_file {
        Some(file) => Names::open(file, parts.stand_ins)?,
        None => Names::in_memory(parts.stand_ins),
    };
    let links = Arc::new(LinkTable::new(parts.memory.clone()));
    let dns = DnsStub {
        names,
        links: links.clone(),
        policy: ArcSwap::new(policy.clone()),
        search_domains: ArcSwap::from_pointee(parts.search_domains),
        answers_any_public_name: parts.learning.is_some(),
        audit: parts.audit.clone(),
    };
    let snapshot = PolicySnapshot {
        learning: parts.learning,
        ..load_snapshot(policy, links, sources, None)?
    };
    let tasks = Tasks::pinned_to_a_thread().context("cannot start the run's thread")?;
    let context = RunContext::new(snapshot, parts.audit, parts.usage, parts.memory, tasks);
    let state_dir = sources.stores.state_dir.0.clone();
    let protocol_state = ProtocolState::new(state_dir, sources.workspace.clone());
    Ok(RunProxy::new(context, dns, parts.ca, protocol_state))
}

/// A policy whose secrets are loaded, ready to be put in force on a live proxy.
///
/// Only preparing can fail, so a caller can save and record the change before it takes effect.
#[must_use]
pub struct PolicyUpdate<'a> {
    proxy: &'a RunProxy,
    snapshot: PolicySnapshot,
}

impl<'a> PolicyUpdate<'a> {
    pub fn prepare(
        proxy: &'a RunProxy,
        policy: Arc<BoundPolicy>,
        sources: &ProxySources,
    ) -> Result<Self> {
        let current = proxy.snapshot();
        let snapshot = load_snapshot(policy, current.links.clone(), sources, Some(&current))?;
        Ok(Self { proxy, snapshot })
    }

    /// Also cuts the streams that the new policy does not allow.
    pub fn apply(self) {
        self.proxy.replace(self.snapshot);
    }
}

/// Reads the secrets of the current policy again, and gives them to the proxy if any has changed.
pub fn reload_secrets(proxy: &RunProxy, sources: &ProxySources) -> Result<()> {
    let current = proxy.snapshot();
    let update = PolicyUpdate::prepare(proxy, current.policy.clone(), sources)?;
    let keyring = &update.snapshot.keyring;
    // A moment without descriptors must not cut the run's streams. The next check reads again.
    if keyring.unavailable().any(|(_, cause)| cause.is_shortage()) {
        return Ok(());
    }
    if !keyring.has_same_secrets(&current.keyring) {
        update.apply();
    }
    Ok(())
}

fn load_snapshot(
    policy: Arc<BoundPolicy>,
    links: Arc<LinkTable>,
    sources: &ProxySources,
    previous: Option<&PolicySnapshot>,
) -> Result<PolicySnapshot> {
    let keyring = Keyring::load(
        &policy.compiled.credentials,
        &sources.stores.secrets,
        sources.workspace,
        &sources.caller_secrets,
        previous.map(|snapshot| &snapshot.keyring),
    )?;
    Ok(PolicySnapshot {
        policy,
        keyring,
        links,
        dialler: sources.dialler.clone(),
        learning: previous.and_then(|snapshot| snapshot.learning.clone()),
    })
}
