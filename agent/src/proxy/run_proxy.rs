//! One run's proxy, as the rest of Postern sees it.

use std::{
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::{Instant, SystemTime},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    approvals::Approvals, ca::RunCa, context::RunContext, gate::GateAnswer, pipeline::Pipeline,
    snapshot::PolicySnapshot,
};
use crate::{
    audit::AuditLog, dns::DnsStub, error::ErrorCode, postgres, protocols::ProtocolState,
    upstream::ContainerNetwork,
};

/// Everything that serves one run's connections.
pub struct RunProxy {
    pub dns: Arc<DnsStub>,
    pub ca: RunCa,
    /// When the run's time to live ends. The proxy only reports it, in `/scope`.
    pub expiry: Mutex<Option<SystemTime>>,
    /// What a pod's gate is told, once the pod may start.
    pub gate: ArcSwapOption<GateAnswer>,
    pub(super) pipeline: Pipeline,
    pub(super) protocol_state: ProtocolState,
    pub(super) postgres_sessions: postgres::Sessions,
    pub(super) open_connections: Arc<AtomicUsize>,
    /// Why the proxy was closed, for the outcomes of the tasks that closing drops.
    pub(super) closed_with: OnceLock<ErrorCode>,
}

impl RunProxy {
    pub fn new(
        run: RunContext,
        dns: DnsStub,
        ca: RunCa,
        protocol_state: ProtocolState,
    ) -> Arc<Self> {
        Arc::new(Self {
            dns: Arc::new(dns),
            ca,
            expiry: Mutex::default(),
            gate: ArcSwapOption::empty(),
            pipeline: Pipeline::new(run),
            protocol_state,
            postgres_sessions: postgres::Sessions::default(),
            open_connections: Arc::default(),
            closed_with: OnceLock::new(),
        })
    }

    pub(super) fn run(&self) -> &RunContext {
        &self.pipeline.run
    }

    /// The policy that is in force now.
    pub fn snapshot(&self) -> Arc<PolicySnapshot> {
        self.run().snapshot()
    }

    /// The runtime of the run's own thread, which lasts as long as this proxy.
    pub fn runtime(&self) -> &Handle {
        self.run().tasks.runtime()
    }

    pub fn audit(&self) -> &Arc<AuditLog> {
        &self.run().audit
    }

    /// Where the run's neighbours are found.
    pub fn network(&self) -> &Arc<ContainerNetwork> {
        &self.run().network
    }

    pub fn approvals(&self) -> &Approvals {
        &self.run().approvals
    }

    pub fn streams(&self) -> usize {
        self.pipeline.open_streams()
    }

    /// Puts a new policy, or new secrets, in force. Aborts the streams that it would not have
    /// allowed.
    pub fn replace(&self, snapshot: PolicySnapshot) {
        let snapshot = Arc::new(snapshot);
        self.dns.policy.store(snapshot.policy.clone());
        let has_same_terms = snapshot.policy.has_same_terms(&self.snapshot().policy);
        self.run().set_snapshot(snapshot.clone());
        if !has_same_terms {
            snapshot.links.clear();
        }
        for exchange in self.pipeline.exchanges.all() {
            // A look-up's answer goes only to Postern. To abort it would drop the request that waits
            // for it, which is judged again instead.
            if !exchange.permit.is_for_look_up() && !exchange.renew(&snapshot) {
                exchange.abort(ErrorCode::ScopeNarrowed);
            }
        }
    }

    /// Ends what has been idle for too long. It is to be called every second.
    pub fn tick(&self) {
        for exchange in self.pipeline.exchanges.all() {
            if exchange.has_idled_out() {
                exchange.abort(ErrorCode::IdleTimeout);
            }
        }
        self.pipeline.pool.close_idle();
        self.snapshot().links.expire(Instant::now());
    }

    /// Refuses new requests, and lets those in flight go on.
    pub fn drain(&self) {
        self.run().limiter.drain();
    }

    /// Aborts everything, and blocks until each outcome is recorded.
    pub fn close(&self, code: ErrorCode) {
        self.drain();
        self.closed_with.get_or_init(|| code);
        for exchange in self.pipeline.exchanges.all() {
            exchange.abort(code);
        }
        self.run().tasks.close();
    }
}
