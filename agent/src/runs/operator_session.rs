//! A proxy with no workload behind it, for an operator's own calls.

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use tokio::runtime::Runtime;

use super::{
    assemble::{ProxyParts, ProxySources, assemble_proxy},
    logs::{SharedLogSettings, StartDetails},
    revocations::revoke_tokens,
    state::StateDir,
    stores::Stores,
};
use crate::{
    audit::{AuditLog, LogName, Observer},
    config::Config,
    error::ErrorCode,
    files,
    memory::{MemoryAccount, NodeMemory},
    policy::BoundPolicy,
    proxy::{RunCa, RunProxy},
    text::Name,
    upstream::Dialler,
};

/// A short-lived proxy for a command such as `postern mcp discover`. Its requests are checked and
/// recorded as a run's requests are.
pub struct OperatorSession<'a> {
    pub config: &'a Config,
    pub workspace: &'a Name,
    pub observer: Arc<dyn Observer>,
    /// Goes into the audit log's start record.
    pub purpose: &'a str,
}

impl OperatorSession<'_> {
    /// Gives `work` a proxy under `policy`. The audit log is sealed when this returns.
    pub fn run<T>(
        self,
        policy: BoundPolicy,
        runtime: &Runtime,
        work: impl AsyncFnOnce(&Arc<RunProxy>) -> Result<T>,
    ) -> Result<T> {
        let stores = Stores::new(self.config);
        let audit = Arc::new(self.create_log(&stores.state_dir, &policy)?);
        let sources = ProxySources {
            stores: &stores,
            workspace: self.workspace,
            caller_secrets: Arc::default(),
            dialler: Arc::new(Dialler::new(
                self.config.dialler_settings()?,
                runtime.handle().clone(),
            )?),
        };
        let parts = ProxyParts {
            policy,
            learning: None,
            ca: RunCa::generate()?,
            audit: audit.clone(),
            usage: Arc::default(),
            memory: MemoryAccount::new(Arc::new(NodeMemory::new(self.config.memory))),
            names_file: None,
            stand_ins: self.config.stand_ins,
            search_domains: Vec::new(),
        };
        let proxy = assemble_proxy(parts, &sources)?;

        let outcome = runtime.block_on(work(&proxy));

        proxy.close(ErrorCode::RunEnded);
        if let Some(revocation) = revoke_tokens(&proxy, &audit) {
            runtime.block_on(revocation);
        }
        audit.seal();
        outcome
    }

    fn create_log(&self, state_dir: &StateDir, policy: &BoundPolicy) -> Result<AuditLog> {
        let id = Name::for_run(SystemTime::now(), files::random_bytes()?);
        let folder = state_dir.run(self.workspace, &id);
        files::create_private_dir(&folder)?;
        let logs = SharedLogSettings::open(state_dir, self.observer.clone())?;
        let operator = self.config.local_operator().map(|operator| &operator.name);
        let details =
            StartDetails::new(self.workspace, operator, policy).with_purpose(self.purpose);
        AuditLog::create(
            &StateDir::audit_log_path(&folder),
            LogName::new(self.workspace, &id),
            logs.for_new_log(self.config),
            serde_json::to_value(details)?,
        )
    }
}
